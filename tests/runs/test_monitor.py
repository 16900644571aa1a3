from smerl.runs.monitor import progress_bars


def test_a_users_name_in_a_label_stays_text(capsys):
    with progress_bars() as report:
        report("training [bold]mine:M", 5, 5)
    assert capsys.readouterr().err.strip() == "training [bold]mine:M: 5/5"
