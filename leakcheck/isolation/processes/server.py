"""Where every interpreter that the parent spawns begins."""

import os
import sys

from leakcheck.isolation import disk
from leakcheck.isolation.messages import Load
from leakcheck.isolation.processes.channel import Channel
from leakcheck.isolation.processes.forking import Forker, hazard
from leakcheck.isolation.processes.inheritance import Inheritance
from leakcheck.isolation.processes.module_process import ModuleProcess
from leakcheck.isolation.spool import STREAMS, Spool
from leakcheck.tf.startup.process import preload
from leakcheck.unpatched import gc, pickle


def main(order: bytes) -> None:
    sys.argv[:], task = pickle.loads(order)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors=stream.errors)  # type: ignore[union-attr]
    if isinstance(task, Load):
        ModuleProcess(task, None).live()

    forker = Forker(Channel(os.dup(0)))
    with disk.closing(os.open(os.devnull, os.O_RDWR)) as nothing:
        os.dup2(nothing, 0)
    while (message := forker.next_message()) is not None:
        if forker.forked:
            _become_module_process(message, forker.channel)
        try:
            forker.channel.send(_preload(*message))
        except EOFError:
            break
    os._exit(0)


def _preload(frameworks: list[str], settings: dict[str, str]) -> str | None:
    gc.disable()  # the import makes little garbage, and collecting as it goes is a tenth of its time
    try:
        preload(frameworks, settings)
    except Exception as error:
        return f"raised {error!r}"
    finally:
        gc.enable()
    gc.collect()  # or each child would start with a full collection due
    return hazard()


def _become_module_process(load: Load, channel: Channel) -> None:
    spool = Spool(load.spool)
    for target, name in enumerate(STREAMS, start=1):
        descriptor = spool.open(name)
        os.dup2(descriptor, target)
        os.close(descriptor)
    Inheritance.disown_exit_handlers()
    ModuleProcess(load, channel).live()
