"""A test that leaks, what leakcheck says of it, and the fix. `make demo` runs this."""

import traceback

import tensorflow as tf

import leakcheck

HISTORY = []


def train(record):
    weights = tf.Variable(tf.random.normal([64, 64]))
    for _ in range(3):
        loss = tf.square(weights)
        weights.assign_sub(0.1 * weights)
        HISTORY.append({"loss": record(loss)})


@leakcheck.assert_no_new_tensors
def test_train():
    train(lambda loss: loss)


@leakcheck.assert_no_new_tensors
def test_train_fixed():
    train(lambda loss: float(tf.reduce_mean(loss)))


if __name__ == "__main__":
    try:
        test_train()
    except leakcheck.LeakError as error:
        print(*traceback.format_exception_only(error))
    else:
        raise SystemExit("The leak was not found.")
    test_train_fixed()
    print("With float(tf.reduce_mean(loss)) in its place, the test passes.")
