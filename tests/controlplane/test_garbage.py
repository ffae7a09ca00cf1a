from controlplane.garbage import Collector

LARGE, HOUR = 10_000_000, 3601


def test_a_large_process_is_searched_only_after_growth_and_an_hour():
    collector = Collector()
    collector.note_full(LARGE, 0)
    cases = [(LARGE, 9 * HOUR), (2 * LARGE, 60), (2 * LARGE, HOUR), (1000, 60)]
    assert [collector.allows_full(*case) for case in cases] == [False, False, True, True]
