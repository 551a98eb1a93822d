"""Reports for the tests of rendering and of the command line."""

from dataclasses import replace

from leakcheck.reports.model import (
    Account,
    Chain,
    DeviceUsage,
    Finding,
    Link,
    Rate,
    ReportData,
    Series,
    Share,
    Trace,
    Unmeasured,
    fingerprint_of,
)

HOSTILE = (
    "</td></svg><script>document.title='run'</script><img src=x> \"q\" 'a' &lt; &x; \\N\n\x1b[31m\x00\ud800é"
)
HOSTILE_SHOWN = HOSTILE.replace("\n\x1b[31m\x00\ud800", r"\n\x1b[31m\x00\ud800")


def finding(holder, kind="leak", chain=(), **fields):
    return Finding(kind, holder, fingerprint_of(holder), Chain(Link(*link) for link in chain), **fields)


HISTORY = finding(
    "trainer.HISTORY",
    chain=[("trainer.HISTORY", "list"), ("[2]", "dict"), ("['loss']", "EagerTensor float32[64,64] on GPU:0")],
    count=3,
    nbytes=49152,
    objects=(("tensor", 3),),
    devices=(("GPU:0", 49152),),
    hint="Keep float(loss) or loss.numpy(), not the tensor.",
    notes=("logger.RECORDS also holds them.",),
    sites=(("trainer.py:14", 3),),
    tests=("tests/test_train.py::test_fit", "tests/test_train.py::test_resume"),
    rate=Rate("step", 1.0, 16384.0),
    traces=(Trace("x=<Batch>", has_objects=True),),
    other_holders=("logger.RECORDS[0]",),
    is_appended=True,
)
TRIALS = finding(
    "tuner.TRIALS",
    chain=[("tuner.TRIALS", "dict"), ("['wide']", "Sequential")],
    count=12,
    nbytes=3 * 2**20,
    objects=(("variable", 10), ("graph", 2)),
    tests=("tests/test_tuner.py::test_search",),
)
WEIGHTS = finding("model.WEIGHTS", "live", [("model.WEIGHTS", "Variable")], count=1, nbytes=2**23)
REGISTRY = finding("ops.gradient_registry", "library", [("ops.gradient_registry", "Registry")], count=4)

FULL = ReportData(
    "tests/",
    findings=(WEIGHTS, HISTORY, REGISTRY, TRIALS),
    excused=(finding("legacy.CACHE", chain=[("legacy.CACHE", "dict")], count=1, nbytes=4),),
    unmeasured=(Unmeasured("tests/test_gpu.py::test_big", "there is no GPU"),),
    devices=(
        DeviceUsage("CPU:0", "exact", growth=-256, peak=2**20, limit=2**21),
        DeviceUsage("GPU:0", "public"),
    ),
    series=(
        Series(
            "bytes held",
            "bytes",
            "step",
            ((1, 16384), (2, 32768), (3, 49152)),
            HISTORY.fingerprint,
            "growing",
        ),
        Series("objects", "objects", "step", ((1, 5), (2, 6), (3, 7)), trend="growing"),
        Series("process memory", "bytes", "step", ((1, 2**29), (2, 2**29 + 2**21), (3, 2**29)), trend="flat"),
        Series("left alive", "bytes", "test", ((1, 0), (2, 49152)), labels=("test_clean", "test_fit")),
    ),
    fail_on=frozenset({"leak", "unmeasured"}),
    checked=40,
    notes=("The run was stopped by Ctrl-C.",),
)


def with_text_in_a_run(text):
    """Return a report with `text` in every field that only a run or a true size brings."""
    old = with_text(text)
    branch = Chain([Link(text, text), Link(f"{text}.", text)])
    one = replace(
        old.findings[0],
        process=text,
        by_test=((text, 4),),
        other_holders=(f"{text}.",),
        grows_at=0,
        length=2,
        branches=(branch,),
    )
    shares = (Share(text, "python", 4, one.fingerprint, (0, 4), text),)
    account = Account(0, 4, 4, "test", text, 1, shares, (0, 1), (0, 4), (text, text), ((text, 4),))
    return replace(
        old,
        findings=(one,),
        accounts=(account,),
        command=text,
        started=text,
        is_partial=True,
        running=(text,),
    )


def with_text(text):
    """Return a report with `text` in every field that can hold users' text."""
    one = Finding(
        "leak",
        text,
        "0badc0de",
        Chain([Link(text, text), Link(text, text)]),
        count=1,
        nbytes=4,
        objects=((text, 1),),
        devices=((text, 4),),
        hint=text,
        notes=(text,),
        sites=((text, 1),),
        tests=(text,),
    )
    return ReportData(
        text,
        findings=(one,),
        excused=(one,),
        unmeasured=(Unmeasured(text, text),),
        devices=(DeviceUsage(text, text),),
        series=(Series(text, "bytes", "step", ((1, 0), (2, 4)), labels=(text, text)),),
        notes=(text,),
    )


MIB = 2**20
PREDICTIONS = finding(
    "train.CALLBACK.predictions",
    chain=[
        ("train.CALLBACK", "Evaluate"),
        (".predictions", "list"),
        ("[294]", "dict"),
        ("['logits']", "ndarray float32[512,1024]"),
    ],
    count=295,
    nbytes=590 * MIB,
    objects=(("array", 295),),
    hint="Reduce each array to what you need, or bound .predictions.",
    rate=Rate("second", 7, 14 * MIB),
    retained=590 * MIB,
    grows_at=1,
    length=295,
    other_holders=("plots.LAST[0]",),
    by_test=(("t.py::test_a", 500 * MIB), ("t.py::test_b", 90 * MIB)),
)
PREDICTIONS = replace(PREDICTIONS, branches=(Chain([*PREDICTIONS.chain[:3], Link("['image']", "bytes")]),))
KERNELS = finding("<kernel cache>", "growth", nbytes=90 * MIB, sites=(("train.py:31", 40),))
ACCOUNT = Account(
    252 * MIB,
    990 * MIB,
    972 * MIB,
    "second",
    seconds=41,
    shares=(
        Share(
            PREDICTIONS.holder,
            "python",
            590 * MIB,
            PREDICTIONS.fingerprint,
            (0, 100 * MIB, 350 * MIB, 590 * MIB),
        ),
        Share(KERNELS.holder, "cache", 90 * MIB, KERNELS.fingerprint, (0, 40 * MIB, 60 * MIB, 90 * MIB)),
        Share("freed heap", "pool", 25 * MIB, note="The allocator keeps it for reuse."),
        Share("not explained", "unexplained", 15 * MIB),
    ),
    positions=(0, 10, 25, 41),
    levels=(252 * MIB, 420 * MIB, 700 * MIB, 972 * MIB),
    rate=14 * MIB,
    available=21840 * MIB,
)
RUN = ReportData(
    "train.py",
    (KERNELS, PREDICTIONS),
    accounts=(ACCOUNT,),
    command="python train.py --epochs 3",
    started="2025-03-01T09:30:00+00:00",
    seconds=41,
)
