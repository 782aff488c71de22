"""The entry point in `sglang.srt.plugins`. SGLang has no registry of transfer backends."""

from collections.abc import Callable
from typing import Any

NAME = "kvferry"
_PACKAGE = "sglang.srt.disaggregation."
_PREFILL = _PACKAGE + "prefill.PrefillBootstrapQueue."
_DECODE = _PACKAGE + "decode.DecodePreallocQueue."


def _offer_to(target: object, method: str, argument: object) -> None:
    """Other backends' objects, and those of SGLang's warm-up, lack the method."""
    if call := getattr(target, method, None):
        call(argument)


def _attach(manager: Any, queue: Any) -> None:
    _offer_to(manager, "kvferry_attach", queue)


def _bind_sender(_: None, __: Any, req: Any, *___: Any, **____: Any) -> None:
    _offer_to(req.disagg_kv_sender, "kvferry_bind", req)


def _bind_receiver(made: Any, *_: Any, **__: Any) -> None:
    _offer_to(made.kv_receiver, "kvferry_bind", made.req)


# A backend is given neither tensors nor requests, so these run after SGLang's functions, whose
# parameters begin as listed.
HOOKS: dict[str, tuple[Callable[..., None], list[str]]] = {
    _PREFILL + "_init_kv_manager": (_attach, ["self"]),
    _DECODE + "_init_kv_manager": (_attach, ["self"]),
    _PREFILL + "create_sender": (_bind_sender, ["self", "req"]),
    _DECODE + "_create_receiver_and_enqueue": (_bind_receiver, ["self", "req"]),
}


def _choose(original: Callable[..., Any], transfer_backend: Any, class_type: Any) -> Any:
    if transfer_backend.value != NAME:
        return original(transfer_backend, class_type)
    from kvferry.sglang import class_for

    return class_for(class_type.name)


def register() -> None:
    from sglang.srt.disaggregation.utils import TransferBackend
    from sglang.srt.plugins.hook_registry import HookRegistry, HookType
    from sglang.srt.server_args import add_disagg_transfer_backend_choices

    add_disagg_transfer_backend_choices([NAME])
    member = object.__new__(TransferBackend)  # An enum takes no new member by any other way.
    member._name_, member._value_ = NAME.upper(), NAME
    TransferBackend._value2member_map_[NAME] = member
    HookRegistry.register(_PACKAGE + "utils.get_kv_class", _choose, HookType.AROUND)
    for target, (hook, _) in HOOKS.items():
        HookRegistry.register(target, hook, HookType.AFTER)
