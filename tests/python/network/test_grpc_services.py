"""Health and reflection, as gRPC's own Python clients see them."""

import contextlib

import grpc
import pytest
from google.protobuf import descriptor_pool, message_factory
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from support.stuck import stuck_loop
from support.workers import DEADLINE, eventually

Health = health_pb2.HealthCheckResponse
DIRECT = [("grpc.enable_http_proxy", 0)]


@pytest.fixture
def agent(cluster):
    return cluster.prefill_agent()


@pytest.fixture
def channel(agent):
    with grpc.insecure_channel(agent.address, DIRECT) as channel:
        yield channel


def check(channel, service="", timeout=DEADLINE):
    request = health_pb2.HealthCheckRequest(service=service)
    return health_pb2_grpc.HealthStub(channel).Check(request, timeout=timeout).status


def watch(channel, service=""):
    request = health_pb2.HealthCheckRequest(service=service)
    return health_pb2_grpc.HealthStub(channel).Watch(request, timeout=DEADLINE)


def code_of(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except grpc.RpcError as error:
        return error.code().name
    return "OK"


def test_health_follows_draining(agent, channel):
    watcher, stranger = watch(channel), watch(channel, "other")
    assert check(channel) == check(channel, "kvferry.v1.Agent") == Health.SERVING
    assert next(watcher).status == Health.SERVING
    assert next(stranger).status == Health.SERVICE_UNKNOWN
    assert code_of(check, channel, "other") == "NOT_FOUND"
    agent.drain(0)
    assert next(watcher).status == check(channel) == Health.NOT_SERVING
    agent.close()  # Open calls do not hold it up.
    assert code_of(next, watcher) in ("UNAVAILABLE", "CANCELLED")


def test_a_stuck_loop_answers_no_health_check(cluster):
    worker = cluster.worker()
    with grpc.insecure_channel(cluster.agent(worker).address, DIRECT) as channel:
        with stuck_loop(worker.pid):
            assert code_of(check, channel, timeout=0.3) == "DEADLINE_EXCEEDED"
        assert check(channel) == Health.SERVING


def test_open_calls_are_limited_and_freed(agent, channel):
    with contextlib.ExitStack() as calls:
        for _ in range(1024):
            watcher = watch(channel)
            calls.callback(watcher.cancel)
        next(watcher)
        eventually(lambda: code_of(check, channel) == "RESOURCE_EXHAUSTED")
    eventually(lambda: code_of(check, channel) == "OK")
    assert agent.stats()["peers"] == 0


@pytest.mark.parametrize(
    ("method", "request_", "code"),
    [
        ("/kvferry.v1.Monitor/Other", b"", "UNIMPLEMENTED"),
        ("/grpc.health.v1.Health/Check", b"\x0a\xff", "INVALID_ARGUMENT"),
        ("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", b"\xff", "INVALID_ARGUMENT"),
        ("/kvferry.v1.Monitor/GetStatus", b"\0" * 100_000, "RESOURCE_EXHAUSTED"),
    ],
    ids=["method", "health", "reflection", "long"],
)
def test_a_bad_call_gets_an_error(channel, method, request_, code):
    assert code_of(channel.unary_unary(method), request_, timeout=DEADLINE) == code
    assert check(channel) == Health.SERVING


def test_reflection_tells_enough_to_make_a_call(agent, channel):
    database = ProtoReflectionDescriptorDatabase(channel)
    pool = descriptor_pool.DescriptorPool(database)
    assert sorted(database.get_services()) == [
        "grpc.health.v1.Health",
        "kvferry.v1.Agent",
        "kvferry.v1.Monitor",
    ]
    connect = pool.FindServiceByName("kvferry.v1.Agent").methods_by_name["Connect"]
    assert connect.client_streaming
    assert connect.server_streaming

    def call(service, name):
        method = pool.FindServiceByName(service).methods_by_name[name]
        answer = channel.unary_unary(f"/{service}/{name}")(b"", timeout=DEADLINE)
        return message_factory.GetMessageClass(method.output_type).FromString(answer)

    assert call("kvferry.v1.Monitor", "GetStatus").address == agent.address
    health = call("grpc.health.v1.Health", "Check")
    assert health.DESCRIPTOR.enum_values_by_name["SERVING"].number == health.status


def test_reflection_answers_each_question_of_a_stream(channel):
    Request = reflection_pb2.ServerReflectionRequest
    requests = [
        Request(host="here", file_by_filename="kvferry/v1/agent.proto"),
        Request(file_containing_symbol="kvferry.v1.Monitor.GetHost"),
        Request(all_extension_numbers_of_type="kvferry.v1.Frame"),
        # The process has this one, but the port does not serve it.
        Request(file_containing_symbol="google.protobuf.FileDescriptorProto"),
        Request(),
    ]
    stub = reflection_pb2_grpc.ServerReflectionStub(channel)
    answers = list(stub.ServerReflectionInfo(iter(requests), timeout=DEADLINE))
    assert [answer.original_request for answer in answers] == requests
    assert answers[0].valid_host == "here"
    assert b"GetHost" in answers[1].file_descriptor_response.file_descriptor_proto[0]
    assert [answer.error_response.error_code for answer in answers] == [0, 0, 0, 5, 3]
