"""Output that a later stage, a command or the script itself removes or writes over."""

import pytest

from tests.support.night import paste

pytestmark = pytest.mark.system

TWO_STAGES = """
def copy(source, target, logs, *more, **options):
    writer = JsonlWriter(f"{ROOT}/{target}", compression=None)
    return stage(JsonlReader(f"{ROOT}/{source}", **options), *more, writer, logs=f"logs/{logs}", workers=1)
"""


def follow_the_advice(result):
    """Paste each report's command until the night is complete."""
    for _ in range(6):
        if result.status == 0:
            return
        result = paste(result.json["command"].replace(" --no-prefect", " --no-prefect --json"))
    pytest.fail(result.out)


def test_a_loop_may_use_one_folder_again_and_no_redo_reads_the_wrong_dump(script):
    script.add_input(2, folder="x").add_input(2, folder="y").write(f"""{TWO_STAGES}
for dump in "xy":
    copy(dump, "tmp", f"{{dump}}1").run()
    copy("tmp", f"out/{{dump}}", f"{{dump}}2").run()
""")
    assert (script.as_main().status, script.verify().alerts) == (0, {})
    script.fs.rm(script.files("out/x")[0])
    follow_the_advice(script.as_main())
    assert (script.ids("out/x"), script.ids("out/y")) == (script.ids("x"), script.ids("y"))


def test_a_stage_is_not_redone_on_part_of_an_input_that_the_script_has_cleaned_up(script):
    script.add_input().write(f"""{TWO_STAGES}
copy("in", "tmp", 1).run()
copy("tmp", "out", 2).run()
shutil.rmtree(f"{{ROOT}}/tmp", ignore_errors=True)
""")
    assert script.as_main().status == 0
    partial = script.as_main("--redo", "1:0")
    assert (partial.status, "--redo 1:all" in partial.err) == (2, True)
    result = script.as_main("--redo", "2:all")
    assert (result.status, result.alerts) == (1, {"output_missing": True})
    follow_the_advice(result)
    assert script.ids() == script.ids("in")


def test_what_vanishes_while_a_later_stage_runs_is_not_put_down_to_the_script(script):
    script.add_input().write(f"""{TWO_STAGES}
last = copy("in", "out", 2)
last.depends = copy("in", "first", 1)
last.pipeline[1:1] = [lambda data, rank, world_size: (os.system(f"rm -f {{ROOT}}/first/00001.jsonl"), data)[1]]
last.run()
""")
    result = script.as_main()
    assert (result.status, result.alerts) == (1, {"output_missing": True})


def test_only_the_files_that_a_later_stage_has_read_may_be_removed(script):
    script.add_input().write(f"""{TWO_STAGES}
copy("in", "all/read", 1, JsonlWriter(f"{{ROOT}}/all/final")).run()
copy("all", "out", 2, glob_pattern="read/*").run()
""")
    assert script.as_main().status == 0
    script.fs.rm(script.url("all/read"), recursive=True)
    assert script.verify().alerts == {}
    script.fs.rm(script.files("all/final")[0])
    assert script.verify().alerts == {"output_missing": True}


def test_a_command_may_consume_the_output_before_it(script):
    script.add_input().write(f"""{TWO_STAGES}
import rankmedic
copy("in", "parts", 1).run()
join = ["sh", "-c", f'cat {{ROOT}}/parts/* > "$0" && rm {{ROOT}}/parts/*', "{{output}}"]
rankmedic.Command(join, logging_dir=f"{{ROOT}}/logs/2", tasks=1, output=f"{{ROOT}}/out/all.jsonl").run()
""")
    assert (script.as_main().status, script.verify().status, script.ids()) == (0, 0, script.ids("in"))


def test_a_command_on_a_list_of_files_runs_again_after_its_parent(script):
    script.add_input(1).write(f"""{TWO_STAGES}
import rankmedic
copy("in", "mid", 1).run()
inputs, output = [f"{{ROOT}}/mid/00000.jsonl"], f"{{ROOT}}/out/{{{{name}}}}"
rankmedic.Command(["cp", "{{input}}", "{{output}}"], logging_dir=f"{{ROOT}}/logs/2", inputs=inputs, output=output).run()
""")
    assert script.as_main().status == 0
    assert script.add_input(1, documents=12).as_main("--redo", "1:0").status == 0
    assert len(script.ids()) == 12


def test_a_stage_that_followed_a_skip_says_so_once_the_skip_is_undone(script):
    script.add_input().bug().write(f"""{TWO_STAGES}
check = LambdaFilter(lambda document: document.id != "in/part0/3" or not (HOME / "bug").exists() or document.language)
copy("in", "first", 1, check).run()
copy("in", "out", 2).run()
""")
    assert script.as_main("--skip-bad-documents", "1").status == 0
    (alert,) = script.bug(False).as_main("--redo", "1:0").json["alerts"]
    assert (alert["kind"], alert["redo"], len(script.ids())) == ("documents_skipped", "2:0", 39)


def test_a_command_runs_again_after_the_stage_that_it_depends_on_and_after_no_other(script):
    script.add_input(1).write(f"""{TWO_STAGES}
import rankmedic
first = copy("in", "model", 1, tag)
first.run()
for number, depends in ((2, first), (3, None)):
    noting = ["sh", "-c", f"echo {{number}} >> notes; touch $0", "{{output}}", "{{input}}"]
    folders = {{"logging_dir": f"logs{{number}}", "inputs": f"{{ROOT}}/in/*", "output": f"out{{number}}/x"}}
    rankmedic.Command(noting, depends=depends, **folders).run()
""")
    assert (script.as_main().status, script.as_main("--redo", "1:all").status) == (0, 0)
    assert script.notes() == ["2", "3", "2"]


def test_redo_all_reaches_the_later_stages_of_a_script_after_a_failure(script):
    script.add_input().write(f"""{TWO_STAGES}
copy("in", "first", 1, trouble(how="bug")).run()
copy("in", "out", 2).run()
""")
    assert script.as_main().status == 0
    assert script.add_input(1, prefix="late").bug().as_main("--redo", "all").status == 1
    assert (script.bug(False).as_main().status, script.ids()) == (0, script.ids("in"))
    assert "Nothing ran" in script.as_main().json["stages"][0]["warnings"][0]


def test_stages_that_write_the_same_names_get_an_alert(script):
    script.add_input(2, folder="x").add_input(2, folder="y").write(f"""{TWO_STAGES}
for dump in "xy":
    copy(dump, "out", dump).run()
""")
    assert script.as_main().alerts == script.verify().alerts == {"output_shared": False}


def test_redo_all_of_one_night_leaves_another_that_shares_its_first_stage_alone(script):
    script.add_input().write(f"""{TWO_STAGES}
copy("in", "prepared", "prepare").run()
copy("in", f"out/{{sys.argv[1]}}", sys.argv[1]).run()
""")
    assert [script.as_main("--", day).status for day in ("monday", "tuesday")] == [0, 0]
    assert script.add_input(1, prefix="late").as_main("--redo", "all", "--", "tuesday").status == 0
    assert script.as_main("--", "monday").status == 0
    assert (len(script.ids("out/monday")), len(script.ids("out/tuesday"))) == (40, 50)


def test_ranks_without_a_stage_mean_the_one_that_redo_reopens(script):
    assert script.add_input().write(f"{TWO_STAGES}\ncopy('in', 'out', 1).run()").as_main().status == 0
    assert script.add_input(1, documents=12).as_main("--redo", "0", "--ranks", "0").status == 0
    assert len(script.ids()) == 42
