"""A device plugin that offers four GPUs which do not exist. It runs in a pod, on the grpcio of Rouse's image."""

import threading
from concurrent.futures import ThreadPoolExecutor

import grpc


def message(*fields):
    """Encodes a protobuf message whose fields are numbered from 1, and are all short strings or messages."""
    return b"".join(bytes([number << 3 | 2, len(value)]) + value for number, value in enumerate(fields, 1))


def list_and_watch(request, context):
    yield b"".join(message(message(b"gpu%d" % index, b"Healthy")) for index in range(4))
    threading.Event().wait()


methods = {
    "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda request, context: message()),
    "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
    "Allocate": grpc.unary_unary_rpc_method_handler(lambda request, context: message(message())),
}
server = grpc.server(ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)])
server.add_insecure_port("unix:///plugins/gpus.sock")
server.start()
kubelet = grpc.insecure_channel("unix:///plugins/kubelet.sock", [("grpc.default_authority", "localhost")])
kubelet.unary_unary("/v1beta1.Registration/Register")(message(b"v1beta1", b"gpus.sock", b"nvidia.com/gpu"))
server.wait_for_termination()
