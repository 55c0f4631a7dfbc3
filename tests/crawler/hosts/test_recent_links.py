"""Tests for the `RecentLinks` cache."""

from webatlas.crawler.hosts.recent_links import RecentLinks


def test_cache_retains_links_during_growth_without_false_positives():
    recent, links = RecentLinks(), [f"https://a.org/{n}" for n in range(50_000)]
    for start in range(0, 25_000, 100):
        recent.add(links[start : start + 100])
    assert recent.filter_new(links[25_000:]) == links[25_000:]
    assert len(recent.filter_new(links[:25_000])) < 2500
