import os
import subprocess
import sys
import threading

from rankwatch.agent.upkeep.logs import MAX_WAITING_BYTES, LogStream

LINE = "x" * 999 + "\n"


def test_a_pipe_that_nobody_reads_holds_up_no_writer_and_each_line_arrives_whole_or_is_counted():
    reading, writing = os.pipe()
    stream, lines, received = LogStream(writing), 2 * MAX_WAITING_BYTES // len(LINE), []
    for _ in range(lines):
        stream.write(LINE)
    assert (stream.lost > 0, stream.problem) == (True, "its reader does not keep up")
    with os.fdopen(reading) as pipe:
        reader = threading.Thread(target=lambda: received.extend(pipe))
        reader.start()
        while stream.problem:
            stream.drain()
        os.close(writing)
        reader.join()
    assert received == [LINE] * (lines - stream.lost)


def test_without_stderr_every_line_is_counted():
    (stream := LogStream(None)).write(LINE * 2)
    assert stream.lost == 2


def test_a_person_gets_a_line_of_words_that_cannot_drive_the_terminal():
    script = r"from rankwatch.log import log; log.info('ready'); log.warning('cap_reached', cap='a\x1b')"
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert said == "rankwatch: warning: cap reached (cap: a\\x1b)\n"
