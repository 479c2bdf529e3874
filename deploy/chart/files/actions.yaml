# The actions that provider.budget may name, as `provider-svc --check-config` prints them.
aws:
  - CreateRoute
  - CreateTags
  - DeleteRoute
  - DeleteTags
  - DescribeAvailabilityZones
  - DescribeInstanceTopology
  - DescribeInstances
  - DescribeRouteTables
  - ModifyInstanceAttribute
  - ModifyNetworkInterfaceAttribute
  - ReplaceRoute
  - TerminateInstances
  - TerminatedInstances
oci:
  - CreateSecurityToken
  - GetInstance
  - GetRouteTable
  - GetSubnet
  - GetVcn
  - GetVnic
  - ListInstances
  - ListPrivateIps
  - ListVnicAttachments
  - TerminateInstance
  - UpdateInstance
  - UpdateRouteTable
  - UpdateVnic
