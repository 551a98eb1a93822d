"""The holders in TensorFlow and its libraries that are known, and why each is not the test's fault."""

from leakcheck.heap.holder_table import TABLE, KnownHolder

_TF = "tensorflow.python"
_ALL = "TensorFlow 2.16 to 2.22"

DEFAULT_GRAPH = KnownHolder(
    "tf.compat.v1.get_default_graph()",
    "library",
    "The global default graph keeps every v1 op, and the closure of every eager py_function, until it is replaced.",
    "Build the ops under `with tf.Graph().as_default():`, or leave fresh_graph on.",
    _ALL,
)

THREAD_GRAPH = KnownHolder(
    "<default graph of another thread>",
    "first-use",
    "TensorFlow gives each thread an empty default graph, which lasts as long as the thread.",
    versions=_ALL,
)

TRACES = KnownHolder(
    f"{_TF}.eager.polymorphic_function.polymorphic_function.Function",
    "first-use",
    "A long-lived tf.function keeps its first trace.",
    "Give it an input_signature or reduce_retracing=True, and pass it tensors, not Python values.",
    _ALL,
    (
        "_function_cache",
        "_concrete_variable_creation_fn",
        "_variable_creation_config",
        "_no_variable_creation_config",
        "_function_captures",
        "_descriptor_cache",
        "_lifted_initializer_graph",
        "_graph_deleter",
    ),
)

BOOKKEEPING = (
    "_self_unconditional_checkpoint_dependencies",
    "_self_unconditional_dependency_names",
    "_self_tracked_trackables",
    "_obj_reference_counts_dict",
    "_tracker",
    "_tracked",
)
"""Where a trackable object lists its attributes a second time. They are excused along with a row's attributes."""

_MODELS = ("keras.src.models.model.Model", "tf_keras.src.engine.training.Model")
_OPTIMIZERS = (
    "keras.src.optimizers.base_optimizer.BaseOptimizer",
    "tf_keras.src.optimizers.optimizer._BaseOptimizer",
    "tf_keras.src.optimizers.legacy.optimizer_v2.OptimizerV2",
    f"{_TF}.training.optimizer.Optimizer",
)

BUILT_IN = (
    KnownHolder(
        f"{_TF}.framework.ops.gradient_registry",
        "library",
        "TensorFlow registers every traced custom gradient for good, and with it the graph that it closes over.",
        "Trace once and reuse the model or function, or compile with run_eagerly=True. "
        "Where a library does the tracing, switch that off, as GPflow's compile=False does.",
        _ALL,
    ),
    KnownHolder(
        f"{_TF}.debug.lib.check_numerics_callback._CHECK_NUMERICS_INPUT_LOOKUP",
        "library",
        "enable_check_numerics() keeps every graph that is traced while it is on.",
        "Trace once and reuse the function, or use tf.debugging.check_numerics on single tensors.",
        _ALL,
    ),
    KnownHolder(
        f"{_TF}.checkpoint.async_checkpoint_helper.AsyncCheckpointHelper",
        "library",
        "A checkpoint that saves asynchronously starts a thread, which keeps its variables and their copies.",
        "Reuse one checkpoint, or save without enable_async.",
        _ALL,
        is_class=True,
    ),
    KnownHolder(
        f"{_TF}.ops.script_ops.tape_cache",
        "library",
        "A py_function that runs under a GradientTape keeps its inputs and outputs until its gradient is taken.",
        "Take the gradient, or call it under tape.stop_recording().",
        _ALL,
    ),
    KnownHolder(
        f"{_TF}.distribute.mirrored_run._cfer_fn_cache",
        "library",
        "strategy.run() caches every tf.function that it is given, and the entry keeps its own key alive.",
        "Call strategy.run() inside the tf.function instead of passing one to it.",
        _ALL,
    ),
    KnownHolder(
        "tensorflow_probability.python.bijectors.bijector.Bijector._cache",
        "library",
        "TensorFlow Probability caches the inputs and outputs of bijectors, and with traced ones their graphs.",
        "Call tfp.bijectors.Bijector._cache.storage.clear() when the traces have served.",
        "TensorFlow Probability 0.25",
    ),
    KnownHolder(
        f"{_TF}.eager.forwardprop._jvp_function_cache",
        "first-use",
        "Forward-mode differentiation traces a function for each kind of op once.",
        versions=_ALL,
    ),
    KnownHolder(
        f"{_TF}.ops.stateful_random_ops.global_generator",
        "first-use",
        "The global tf.random.Generator is made on first use.",
        versions=_ALL,
    ),
    KnownHolder(
        "keras.src.backend.common.global_state.GLOBAL_STATE_TRACKER.global_seed_generator",
        "first-use",
        "Keras makes its global seed generator on first use.",
        versions="Keras 3",
    ),
    KnownHolder(
        "tf_keras.src.backend._GRAPH",
        "first-use",
        "tf_keras makes its scratch graph on first use.",
        "Call tf_keras.backend.clear_session().",
        "tf_keras 2.16 to 2.22",
    ),
    *(
        KnownHolder(
            f"{package}.backend._SESSION",
            "first-use",
            "In graph mode, Keras keeps its latest Session, and with it that session's graph.",
            "Call its backend.clear_session().",
            "tf_keras 2.16 to 2.22",
            is_replaced=True,
        )
        for package in ("tf_keras.src", f"{_TF}.keras")
    ),
    KnownHolder(
        "keras.src.layers.layer.Layer",
        "first-use",
        "A long-lived layer keeps the losses of its latest call.",
        versions="Keras 3",
        attributes=("_losses",),
        is_replaced=True,
    ),
    KnownHolder(
        "tf_keras.src.engine.base_layer.Layer",
        "first-use",
        "A long-lived layer keeps the losses, result or dropout masks of its latest call.",
        versions="tf_keras 2.16 to 2.22",
        attributes=("_thread_local", "_call_result", "_dropout_mask_cache", "_recurrent_dropout_mask_cache"),
        is_replaced=True,
    ),
    *(
        KnownHolder(
            f"{package}.src.layers.preprocessing.{layer}",
            "first-use",
            "A long-lived preprocessing layer keeps what it last adapted to.",
            versions="Keras 3, tf_keras",
            attributes=attributes,
            is_replaced=True,
        )
        for package in ("keras", "tf_keras")
        for layer, attributes in (
            ("normalization.Normalization", ("mean", "variance", "_adapt_function")),
            (
                "index_lookup.IndexLookup",
                ("lookup_table", "idf_weights", "idf_weights_const", "_adapt_function"),
            ),
        )
    ),
    KnownHolder(
        f"{_TF}.checkpoint.checkpoint.TrackableSaver",
        "first-use",
        "A long-lived checkpoint keeps the result of its latest save.",
        versions=_ALL,
        attributes=("_cached_save_operation", "_file_prefix_feed_tensor", "_object_graph_feed_tensor"),
        is_replaced=True,
    ),
    KnownHolder(
        f"{_TF}.checkpoint.checkpoint.Checkpoint",
        "first-use",
        "A long-lived checkpoint makes its counter in its first save.",
        versions=_ALL,
        attributes=("_save_counter", "_save_assign_op"),
    ),
    TRACES,
    KnownHolder(
        f"{_TF}.eager.polymorphic_function.concrete_function.ConcreteFunction",
        "first-use",
        "A long-lived trace builds its gradient functions when it is first differentiated.",
        versions=_ALL,
        attributes=("*",),
    ),
    *(
        KnownHolder(
            model,
            "first-use",
            "A long-lived model builds its step functions in its first fit, evaluate or predict.",
            "Compile the model once, and give it inputs of one shape.",
            "Keras 3, tf_keras",
            ("train_function", "train_tf_function", "test_function", "predict_function"),
        )
        for model in _MODELS
    ),
    *(
        KnownHolder(
            model,
            "first-use",
            "A long-lived model builds its metrics and optimizer slots in its first step.",
            "Compile the model once.",
            "Keras 3, tf_keras",
            (
                *(
                    "optimizer",
                    "_compile_loss",
                    "_compile_metrics",
                    "_loss_tracker",
                    "_metrics",
                    "_compile_config",
                ),
                *("compiled_loss", "compiled_metrics", "_steps_per_execution"),
            ),
            variables_only=True,
        )
        for model in _MODELS
    ),
    *(
        KnownHolder(
            optimizer,
            "first-use",
            "A long-lived optimizer builds its slots in its first step.",
            "Make a new optimizer for each new model.",
            "Keras 3, tf_keras, tf.compat.v1",
            ("*",),
            variables_only=True,
        )
        for optimizer in _OPTIMIZERS
    ),
)

TABLE.rows = (*BUILT_IN, *TABLE.rows)
