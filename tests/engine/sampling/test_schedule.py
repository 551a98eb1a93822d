import threading
from unittest import mock

import pytest

from leakcheck.engine.sampling import background
from leakcheck.engine.sampling.schedule import STEPS, Schedule


def sampled_steps(steps, *, seconds_a_step, objects=lambda step: 0):
    """Return the steps at which samples of 10 ms are taken, on a made-up clock."""
    now, taken = [0.0], []
    schedule = Schedule(STEPS, lambda: now[0])
    for step in range(steps):
        now[0] += seconds_a_step
        if schedule.is_due(step):
            taken.append(step)
            schedule.sample_cost.note(step, 0.01)
            schedule.adapt(len(taken), objects(step), has_begun_to_rise=False)
    return taken


def test_samples_of_a_fast_loop_thin_out():
    assert sampled_steps(100, seconds_a_step=0.001) == [0, 1, 2, 3, 5, 8, 12, 18, 27, 41, 62, 93]


def test_a_slow_loop_is_sampled_within_its_share_and_more_often_while_it_rises():
    level, rising = (sampled_steps(100, seconds_a_step=1, objects=count) for count in (lambda _: 0, int))
    assert 20 <= len(level) < len(rising) <= 45


def test_a_crowd_of_objects_slows_the_pace():
    assert sampled_steps(100, seconds_a_step=0.001, objects=lambda _: 10_000)[-3:] == [8, 24, 72]


def test_the_clock_of_a_busy_program_keeps_its_pace_when_ticks_are_left_out(monkeypatch):
    """Each tick waits 20 ms for the GIL, and one in four is idle. A clock that sped up would hide a steady leak."""
    readings, now = [], [0.0]

    def sleep(seconds):
        now[0] += seconds + 0.02
        readings.append((now[0], follower._clock))
        if now[0] > 60:
            follower.stop()

    sampler = mock.Mock(**{"schedule.is_due.return_value": False})
    monkeypatch.setattr(background, "time", mock.Mock(sleep=sleep, perf_counter=lambda: now[0]))
    monkeypatch.setattr(background._thread, "start_new_thread", mock.Mock())
    monkeypatch.setattr(
        background.Background, "_is_busy", lambda self, activity, ticks: ticks > 1 or len(readings) % 4 > 0
    )
    follower = background.Background(sampler, print, threading.Lock())
    follower._run()
    assert len(readings) < 600
    assert all(clock == pytest.approx(seconds / 4, rel=0.03, abs=0.11) for seconds, clock in readings)
