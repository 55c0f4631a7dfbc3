"""Tests the `search` and `serve` commands."""

import json

from tests.support.campus import UNI_URL, run_cli


def test_json_output_has_one_object_per_hit_best_first(campus_path):
    result = run_cli("search", "light", "tld:edu", "--json", "--data", campus_path)
    hits = [json.loads(line) for line in result.stdout.splitlines()]
    assert len(hits) == 4 and all({"url", "title", "snippet"} <= hit.keys() for hit in hits)
    assert hits == sorted(hits, key=lambda hit: -hit["score"])


def test_text_output_shows_section_without_escape_sequences(campus_path):
    result = run_cli("search", "peculiar", "--data", campus_path)
    assert UNI_URL + "arts/odd" in result.stdout and "Uni › Arts" in result.stdout
    assert "\x1b" not in result.stdout


def test_search_without_hits_exits_zero_with_suggestion(campus_path):
    result = run_cli("search", "pecuilar", "--json", "--data", campus_path)
    assert (result.returncode, result.stdout) == (0, "")
    assert "Did you mean: peculiar" in result.stderr


def test_keyword_option_lists_frequencies(campus_path):
    assert (
        f"2  {UNI_URL}physics/lasers"
        in run_cli("search", "light", "--keyword", "--data", campus_path).stdout
    )


def test_serve_prints_one_line_error_when_port_is_in_use(campus_path, server_url):
    result = run_cli("serve", "--port", server_url.rpartition(":")[2], "--data", campus_path)
    assert result.returncode == 1 and result.stderr.count("\n") == 1 and "in use" in result.stderr
