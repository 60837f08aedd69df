import os
import subprocess
import time

from rankwatch.summary.symbols import places_in, time_limit


def test_past_the_limit_only_places_that_were_named_before_have_names(tmp_path):
    (tmp_path / "a.c").write_text("int main(void) { return 0; }\n")
    subprocess.run(["cc", "-g", "-o", program := tmp_path / "a", tmp_path / "a.c"], check=True)
    symbols = subprocess.check_output(["nm", program], text=True).splitlines()
    (address,) = (int(line.split()[0], 16) for line in symbols if line.endswith(" main"))
    question = str(program), (address,), os.geteuid(), time.time() + 1
    with time_limit(0):
        assert places_in(*question) == {}
    assert places_in(*question)[address].line == "a.c:1"
    with time_limit(0):
        assert places_in(*question)[address].line == "a.c:1"
