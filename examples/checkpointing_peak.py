"""Asserts that gradient checkpointing really lowers peak memory.

Run it with `python examples/checkpointing_peak.py`, or with pytest.
"""

import tensorflow as tf

import leakcheck

NODE = 1 << 20  # the bytes in one activation
LIMIT = 21 * NODE


def chain(x, length):
    for _ in range(length):
        x = tf.tanh(x)
    return x


def plain(x):
    return chain(x, 25)


def checkpointed(x):
    """The same 25 nodes. Only every fifth is kept for the backward pass; the others are computed again."""
    for _ in range(5):
        x = tf.recompute_grad(lambda block_input: chain(block_input, 5))(x)
    return x


def gradient_step(model):
    x = tf.random.normal([NODE // 4])
    with tf.GradientTape() as tape:
        tape.watch(x)
        loss = tf.reduce_sum(model(x))
    tape.gradient(loss, x)


@leakcheck.assert_peak_memory(LIMIT)
def test_checkpointing_meets_the_limit():
    gradient_step(checkpointed)


def test_the_plain_chain_exceeds_it():
    try:
        leakcheck.assert_peak_memory(LIMIT)(gradient_step)(plain)
    except leakcheck.LeakError as error:
        print(error)
    else:
        raise AssertionError("25 activations fitted in the room for 21")


def session_peak(length):
    """Return the peak, in bytes, of a chain and its gradient in a v1 Session."""
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        x = tf.random.normal([NODE // 4])
        (gradient,) = tf.gradients(tf.reduce_sum(chain(x, length)), x)
        session.run(gradient.op)
        with leakcheck.measure_memory() as memory:
            session.run(gradient.op)
    return memory.peak


def test_five_nodes_in_a_session_peak_at_five_nodes():
    assert 5 * NODE <= session_peak(5) < 7 * NODE  # the allocator may round up to a free chunk


if __name__ == "__main__":
    test_five_nodes_in_a_session_peak_at_five_nodes()
    test_the_plain_chain_exceeds_it()
    test_checkpointing_meets_the_limit()
    print(f"\n5 nodes in a Session peak at {session_peak(5) / NODE:.1f} MiB")
    for model in (plain, checkpointed):
        with leakcheck.measure_memory() as memory:
            gradient_step(model)
        print(f"25 nodes, {model.__name__}, peak at {memory.peak / NODE:.1f} MiB")
