"""Oracle's own SDK as a witness for the simulator and for our signer.

Usage: oracle_sdk.py exercise|sign|encode JSON. It prints its result as JSON.
"""

import json
import sys
from collections.abc import Callable
from typing import Any

import oci
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from oci._vendor import requests
from oci.core import models
from oci.pagination import list_call_get_all_results as list_all

Given = dict[str, Any]


def user_signer(given: Given, key: str | None = None) -> Any:
    return oci.Signer(
        given["tenancy"],
        given["user"],
        given["fingerprint"],
        None,
        private_key_content=key or given["key"],
    )


def client(kind: Any, given: Given, signer: Any) -> Any:
    config = {name: given[name] for name in ("tenancy", "user", "fingerprint")}
    return kind(
        {**config, "region": given["region"], "key_content": given["key"]},
        signer=signer,
        service_endpoint=given["url"],
        retry_strategy=oci.retry.NoneRetryStrategy(),
        circuit_breaker_strategy=oci.circuit_breaker.NoCircuitBreakerStrategy(),
    )


def refusal(call: Callable[[], object]) -> str:
    try:
        call()
    except oci.exceptions.ServiceError as error:
        return f"{error.status} {error.code}"
    return "accepted"


def pem(
    key: rsa.RSAPrivateKey,
    form: serialization.PrivateFormat,
    encryption: serialization.KeySerializationEncryption,
) -> str:
    return key.private_bytes(serialization.Encoding.PEM, form, encryption).decode()


def exercise(given: Given) -> dict[str, object]:
    """Makes every call that the provider makes, and reports what the SDK understood."""
    compute = client(oci.core.ComputeClient, given, user_signer(given))
    network = client(oci.core.VirtualNetworkClient, given, user_signer(given))
    instances = list_all(compute.list_instances, given["compartment"]).data
    attachments = list_all(compute.list_vnic_attachments, given["compartment"]).data
    first = instances[0].id
    vnic = network.get_vnic(attachments[0].vnic_id).data
    vcn = network.get_vcn(network.get_subnet(vnic.subnet_id).data.vcn_id).data
    private_ip = list_all(network.list_private_ips, vnic_id=vnic.id).data[0]
    private_ip = network.get_private_ip(private_ip.id).data

    table = network.get_route_table(given["table"])
    rule = models.RouteRule(destination="10.244.0.0/24", network_entity_id=private_ip.id)

    def put_rules(rules: list[Any]) -> str:
        details = models.UpdateRouteTableDetails(route_rules=rules)
        etag = table.headers["etag"]
        return refusal(lambda: network.update_route_table(table.data.id, details, if_match=etag))

    before_forwarding = put_rules([rule])
    network.update_vnic(vnic.id, models.UpdateVnicDetails(skip_source_dest_check=True))
    tags = models.UpdateInstanceDetails(freeform_tags={"team": "å"})
    key = rsa.generate_private_key(65537, 2048)
    stranger = pem(key, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    forger = client(oci.core.ComputeClient, given, user_signer(given, stranger))
    principal = oci.auth.signers.InstancePrincipalsSecurityTokenSigner(
        federation_endpoint=given["url"] + "/v1/x509"
    )
    as_instance = client(oci.core.ComputeClient, given, principal)
    return {
        "states": [instance.lifecycle_state for instance in instances],
        "attachments": len(attachments),
        "address": [vnic.is_primary, vnic.private_ip, vnic.hostname_label],
        "ranges": vcn.cidr_blocks,
        "route before forwarding": before_forwarding,
        "rules sent back as read": put_rules(table.data.route_rules),
        "route": put_rules([rule]),
        "route with a stale etag": put_rules([]),
        "tags": compute.update_instance(first, tags).data.freeform_tags,
        "terminate": compute.terminate_instance(first).status,
        "unknown instance": refusal(lambda: compute.get_instance(first + "0")),
        "another key": refusal(lambda: forger.get_instance(first)),
        "instance principal": as_instance.get_instance(first).status,
    }


def sign(given: Given) -> list[str]:
    """The Authorization header for each request, from its method, URL, date and body alone."""
    signer = user_signer(given)
    prepared = (
        requests.Request(
            request["method"],
            given["url"] + request["target"],
            headers={"date": request["date"]},
            data=request["body"].encode() or None,
        ).prepare()
        for request in given["requests"]
    )
    return [signer(request).headers["authorization"] for request in prepared]


def encode(given: Given) -> list[str]:
    """The user's key as PKCS#1, as encrypted PKCS#1, and as encrypted PKCS#8."""
    key = user_signer(given).private_key
    locked = serialization.BestAvailableEncryption(given["passphrase"].encode())
    forms = serialization.PrivateFormat
    return [
        pem(key, forms.TraditionalOpenSSL, serialization.NoEncryption()),
        pem(key, forms.TraditionalOpenSSL, locked),
        pem(key, forms.PKCS8, locked),
    ]


if __name__ == "__main__":
    command = {"exercise": exercise, "sign": sign, "encode": encode}[sys.argv[1]]
    print(json.dumps(command(json.loads(sys.argv[2]))))
