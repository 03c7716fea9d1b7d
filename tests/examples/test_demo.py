import re
import signal

from support.command import launch, panewise
from support.servers import wait_for
from support.watching import state_of, url_in


def test_the_demo_shows_a_ranking_that_moves_and_ends_by_itself(tmp_path):
    done = panewise("demo", cwd=tmp_path)
    leaders = re.findall(r"^  1  (\w+)", done.stdout, re.MULTILINE)
    assert done.returncode == 0
    assert (len(leaders), leaders[0], leaders[-1]) == (28, "weather", "eclipse")
    assert "\x1b" not in done.stdout
    assert not list(tmp_path.iterdir())


def test_the_demo_has_a_dashboard():
    with launch("demo", "--ui", 0) as job:
        try:
            url = url_in(job.stderr.readline())
            assert wait_for(lambda: state_of(url)["results"]["view"], "a ranking")["kind"] == "ranking"
            job.send_signal(signal.SIGTERM)
            assert job.wait(30) == 0
        finally:
            job.kill()


def test_examples_are_listed_run_and_shown_by_name():
    assert re.search(r"^any_hour +Accounts that", panewise("demo", "--list").stdout, re.MULTILINE)
    assert '"last_hour":550000' in panewise("demo", "any_hour").stdout
    assert 'Trailing("1h")' in panewise("demo", "any_hour", "--source").stdout
    assert "Did you mean 'any_hour'?" in panewise("demo", "anyhour").stderr
