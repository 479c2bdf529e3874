"""An example client of the provider: finds, lists and follows instances.

docs/api.md says how to generate the package `bulkhead.v1` that it imports.
"""

import argparse
import random
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar, cast

import grpc
from bulkhead.v1 import instance_pb2 as pb
from bulkhead.v1.instance_pb2_grpc import InstanceServiceStub
from google.rpc.error_details_pb2 import RetryInfo
from grpc_status import rpc_status

T = TypeVar("T")

METADATA = (("x-client-id", "python-example"),)
PATIENCE_SECONDS = 60


def connect(endpoint: str, tls_folder: Path | None) -> grpc.Channel:
    # A page of instances with many tags can pass the default of 4 MiB.
    options: list[tuple[str, int | str]] = [("grpc.max_receive_message_length", 64 << 20)]
    # Without pings, a watch never notices a provider that has gone silent.
    options += [("grpc.keepalive_time_ms", 10_000), ("grpc.http2.max_pings_without_data", 0)]
    # The default reaches two minutes, and a provider restarts in a second.
    options += [("grpc.max_reconnect_backoff_ms", 2_000)]
    if tls_folder is None:
        # gRPC would send a socket's path as the authority, which HTTP/2 does not allow.
        return grpc.insecure_channel(endpoint, [*options, ("grpc.default_authority", "localhost")])
    credentials = grpc.ssl_channel_credentials(
        root_certificates=(tls_folder / "ca.crt").read_bytes(),
        private_key=(tls_folder / "tls.key").read_bytes(),
        certificate_chain=(tls_folder / "tls.crt").read_bytes(),
    )
    return grpc.secure_channel(endpoint, credentials, options)


def retry_delay(error: grpc.RpcError) -> float | None:
    """How many seconds to wait before a repeat, or None if a repeat would not help."""
    status, retry = rpc_status.from_call(cast(grpc.Call, error)), RetryInfo()
    # Keeps callers that were refused together from returning together.
    jitter = random.uniform(0.01, 0.1)
    if status and any(detail.Unpack(retry) for detail in status.details):
        return float(retry.retry_delay.ToTimedelta().total_seconds()) + jitter
    if error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.ABORTED):
        return 1 + jitter
    return None


def wait(error: grpc.RpcError, seconds: float) -> None:
    print(f"{error.code().name}: {error.details()}; waiting {seconds:.2f}s", file=sys.stderr)
    time.sleep(seconds)


def patiently(call: Callable[[float], T]) -> T:
    """Repeats a call while that may help. The call is given the seconds that are left."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            return call(deadline - time.monotonic())
        except grpc.RpcError as error:
            delay = retry_delay(error)
            if delay is None or time.monotonic() + delay >= deadline:
                raise
            wait(error, delay)


class FilterIgnored(Exception):
    """An older provider drops the fields that it does not know, and answers with too much."""


def check_applied(asked: pb.InstanceFilter, applied: pb.InstanceFilter) -> None:
    if applied != asked:
        raise FilterIgnored("the provider is too old for this filter, and ignored it")


def holder(provider: InstanceServiceStub, address: str) -> pb.Instance:
    """The one member that has the address. With none or several, FAILED_PRECONDITION."""
    request = pb.GetInstanceRequest(ip_address=address)
    return patiently(lambda left: provider.GetInstance(request, left, METADATA)).instance


def members(provider: InstanceServiceStub, wanted: pb.InstanceFilter) -> Iterator[pb.Instance]:
    request = pb.ListInstancesRequest(page_size=100, filter=wanted)
    while True:
        page = patiently(lambda left: provider.ListInstances(request, left, METADATA))
        check_applied(wanted, page.applied_filter)
        yield from page.instances
        # Only the token says that there is no more: a page before the last may be empty.
        if not page.next_page_token:
            return
        request.page_token = page.next_page_token


def follow(
    provider: InstanceServiceStub, wanted: pb.InstanceFilter
) -> Iterator[dict[str, pb.Instance]]:
    """Yields all that match, by ID: after each snapshot, and after each change."""
    request = pb.WatchInstancesRequest(filter=wanted)
    while True:
        # Each stream begins with a snapshot, so nothing is carried over a break.
        known: dict[str, pb.Instance] = {}
        complete = False
        try:
            for number, change in enumerate(provider.WatchInstances(request, metadata=METADATA)):
                if number == 0:
                    check_applied(wanted, change.applied_filter)
                known.update((instance.id, instance) for instance in change.instances)
                # These left the inventory or the filter, which is no proof that they are gone.
                for removed in change.removed_ids:
                    known.pop(removed, None)
                changed = change.instances or change.removed_ids
                if change.snapshot_complete or (complete and changed):
                    complete = True
                    yield dict(known)
        except grpc.RpcError as error:
            delay = retry_delay(error)
            if delay is None:
                raise
            wait(error, delay)


def tag_filter(text: str) -> pb.TagFilter:
    key, equals, value = text.partition("=")
    return pb.TagFilter(key=key, values=[value] if equals else [])


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Finds, lists and follows instances.")
    parser.add_argument("--endpoint", default="unix:///run/bulkhead/provider.sock")
    parser.add_argument("--tls", type=Path, metavar="FOLDER", help="has ca.crt, tls.crt, tls.key")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("get").add_argument("address")
    for name in ("list", "watch"):
        command = commands.add_parser(name)
        command.add_argument("--tag", type=tag_filter, action="append", metavar="KEY[=VALUE]")
        command.add_argument("--scaling-group", action="append", metavar="GROUP")
    return parser.parse_args()


def run(arguments: argparse.Namespace) -> None:
    with connect(arguments.endpoint, arguments.tls) as channel:
        provider = InstanceServiceStub(channel)
        if arguments.command == "get":
            print(holder(provider, arguments.address).provider_id)
            return
        wanted = pb.InstanceFilter(tags=arguments.tag, scaling_groups=arguments.scaling_group)
        if arguments.command == "list":
            for instance in members(provider, wanted):
                print(instance.id, instance.architecture, instance.image_id)
        else:
            for known in follow(provider, wanted):
                print(len(known), "instances", flush=True)


if __name__ == "__main__":
    try:
        run(parse_arguments())
    except grpc.RpcError as error:
        sys.exit(f"error: {error.code().name}: {error.details()}")
    except (FilterIgnored, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
