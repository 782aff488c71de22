"""Which versions of vLLM the connector runs on."""

import logging
import re

TESTED = (0, 35)

# Under vLLM's logger, so that its format and level apply.
logger = logging.getLogger("vllm.kvferry")


def check_version(version: str) -> None:
    tested = "{}.{}".format(*TESTED)
    match = re.match(r"(\d+)\.(\d+)\.\d", version)  # A build without tags is "0.1.dev5" or "dev".
    release = (int(match[1]), int(match[2])) if match else None
    if release is not None and release < TESTED:
        raise ImportError(
            f"KvferryConnector needs vLLM {tested} or later, and this is {version}: it relies on "
            "that release to recover from a failed load in every cache group; upgrade vLLM"
        )
    if release != TESTED:
        logger.warning("KvferryConnector was tested with vLLM %s, and this is %s", tested, version)


def require_vllm() -> None:
    try:
        import vllm
    except ModuleNotFoundError as error:
        if error.name != "vllm":
            raise
        raise ImportError("KvferryConnector needs vLLM; run: pip install vllm") from None
    check_version(vllm.__version__)
