# Runs beside upstream's controller, which keeps its Lease and serves only load balancers.
# First give upstream --controllers=service: with separate Leases, nothing else keeps the two apart.
lease:
  name: bulkhead
controllers:
  service: false

# Clear of upstream's 10258 and 10260. RBAC names start with the release's name, so they are
# clear of upstream's too.
controller:
  adminPort: 10290
provider:
  adminPort: 10291
