from fqtool.cli.render.progress_log import ProgressLog


def logged(events):
    """For (seconds, stage, done, total)."""
    lines, times = [], iter([0, *(event[0] for event in events)])
    log = ProgressLog(lines.append, lambda: next(times))
    for event in events:
        log(*event[1:])
    return lines


def test_a_short_run_logs_nothing():
    assert logged([(n, "Calibrating", n, 9) for n in range(10)]) == []


def test_a_long_stage_gets_an_estimate_and_a_line_every_half_minute():
    events = [(n, "Fitting weights", n // 2, 50) for n in range(0, 101, 2)]
    assert logged([*events, (101, "Checking", 0, None)]) == [
        "10 s: Fitting weights, 5 of 50, about 1 min 30 s left",
        "40 s: Fitting weights, 20 of 50, about 1 min 0 s left",
        "1 min 10 s: Fitting weights, 35 of 50, about 30 s left",
        "1 min 41 s: Checking",
    ]


def test_a_stage_that_starts_again_is_timed_again():
    events = [(20, "Fitting", 0, 4), (22, "Fitting", 2, 4), (24, "Fitting", 0, 4), (32, "Fitting", 1, 4)]
    assert logged(events) == ["22 s: Fitting, 2 of 4, about 2 s left", "32 s: Fitting, 1 of 4, about 24 s left"]
