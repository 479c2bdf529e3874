//! An instance as `DescribeInstances` writes it.

use crate::Tags;
use crate::instance::{Instance, Interface, State, ip_name};
use crate::settings::Settings;
use crate::xml::Xml;

/// Fields that nobody here reads, and that every client has to parse all the same.
const BALLAST: &str = "<imageId>ami-0123456789abcdef0</imageId><reason/>\
    <amiLaunchIndex>0</amiLaunchIndex><productCodes/><monitoring><state>disabled</state></monitoring>\
    <architecture>x86_64</architecture><rootDeviceType>ebs</rootDeviceType>\
    <rootDeviceName>/dev/xvda</rootDeviceName><virtualizationType>hvm</virtualizationType>\
    <hypervisor>xen</hypervisor><ebsOptimized>true</ebsOptimized><enaSupport>true</enaSupport>";

/// `group_names` is by ID.
pub(super) fn write(xml: &mut Xml, instance: &Instance, settings: &Settings, group_names: &Tags) {
    let write_groups = |xml: &mut Xml| {
        xml.set("groupSet", &instance.security_groups, |xml, id| {
            xml.text("groupId", id);
            xml.optional("groupName", group_names.get(id));
        });
    };
    let zone = settings.zone(&instance.zone);
    let carrier = zone.is_some_and(|zone| zone.kind == "wavelength-zone");
    xml.text("instanceId", &instance.id);
    write_state(xml, "instanceState", instance.state);
    xml.text("privateDnsName", &instance.private_dns_name);
    xml.text("dnsName", &instance.public_dns_name);
    xml.text("instanceType", &instance.instance_type);
    xml.value(
        "launchTime",
        humantime::format_rfc3339_millis(instance.launched_at),
    );
    xml.element("placement", |xml| {
        xml.text("availabilityZone", &instance.zone);
        if let Some(zone) = zone.filter(|_| settings.placement_has_zone_id) {
            xml.text("availabilityZoneId", &zone.id);
        }
        xml.raw("<groupName/><tenancy>default</tenancy>");
    });
    if !instance.vpc_id.is_empty() {
        xml.text("subnetId", &instance.subnet_id);
        xml.text("vpcId", &instance.vpc_id);
    }
    if let Some(ip) = instance.private_ip() {
        xml.value("privateIpAddress", ip);
    }
    if let Some(ip) = instance.public_ip {
        xml.value("ipAddress", ip);
    }
    if let Some(primary) = instance.interfaces.first() {
        xml.value("sourceDestCheck", primary.source_dest_check);
        if let Some(ip) = primary
            .primary_ipv6
            .or(primary.ipv6_addresses.first().copied())
        {
            xml.value("ipv6Address", ip);
        }
    }
    if instance.spot {
        xml.text("instanceLifecycle", "spot");
    }
    xml.raw(BALLAST);
    write_groups(xml);
    xml.tags(&instance.tags);
    xml.set(
        "networkInterfaceSet",
        instance.interfaces.iter().enumerate(),
        |xml, (n, interface)| {
            write_interface(xml, instance, interface);
            write_groups(xml);
            if let Some(ip) = instance.public_ip.filter(|_| n == 0) {
                xml.element("association", |xml| {
                    xml.value(if carrier { "carrierIp" } else { "publicIp" }, ip);
                    xml.text("publicDnsName", &instance.public_dns_name);
                });
            }
        },
    );
}

pub(super) fn write_state(xml: &mut Xml, element: &str, state: State) {
    let (code, name) = state.code_and_name();
    xml.element(element, |xml| {
        xml.value("code", code);
        xml.value("name", name);
    });
}

fn write_interface(xml: &mut Xml, instance: &Instance, interface: &Interface) {
    xml.text("networkInterfaceId", &interface.id);
    xml.text("subnetId", &instance.subnet_id);
    xml.text("vpcId", &instance.vpc_id);
    xml.text("status", &interface.status);
    xml.value("sourceDestCheck", interface.source_dest_check);
    if let Some(ip) = interface.private_ips.first() {
        xml.value("privateIpAddress", ip);
        xml.value("privateDnsName", ip_name(*ip, &instance.region));
    }
    xml.element("attachment", |xml| {
        xml.value("deviceIndex", interface.device_index);
        xml.value("networkCardIndex", interface.card_index);
        let attached = interface.status == "in-use";
        xml.text(
            "status",
            if attached {
                "attached"
            } else {
                &interface.status
            },
        );
    });
    xml.set(
        "privateIpAddressesSet",
        interface.private_ips.iter().enumerate(),
        |xml, (n, ip)| {
            xml.value("privateIpAddress", ip);
            xml.value("privateDnsName", ip_name(*ip, &instance.region));
            xml.value("primary", n == 0);
        },
    );
    xml.set("ipv6AddressesSet", &interface.ipv6_addresses, |xml, ip| {
        xml.value("ipv6Address", ip);
        xml.value("isPrimaryIpv6", interface.primary_ipv6 == Some(*ip));
    });
    xml.set("ipv4PrefixSet", &interface.ipv4_prefixes, |xml, cidr| {
        xml.text("ipv4Prefix", cidr)
    });
    xml.set("ipv6PrefixSet", &interface.ipv6_prefixes, |xml, cidr| {
        xml.text("ipv6Prefix", cidr)
    });
}
