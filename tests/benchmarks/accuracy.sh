#!/bin/sh
# Records one part of the accuracy campaign for one application, into FOLDER/PART. Run it on an idle node.
# usage: accuracy.sh FOLDER PART NAME COMMAND...
# The `programs` part needs bc, gawk, perl, tcl, sysbench, xz-utils, zstd, bzip2, jq, iperf3, socat and netcat-openbsd.
set -eu
output=$1/$2 part=$2 name=$3
shift 3
set -- -o "$output" --name "$name" --seed "$(printf %s "$part$name" | cksum | cut -d' ' -f1)" -- "$@"

case $part in
training) rankwatch campaign --faults training --runs 1 --faults-per-run 18 --gap 1 --clean-runs 1 --clean-seconds 8 "$@" ;;
known | unknown) rankwatch campaign --faults "$part" --runs 1 --faults-per-run 30 --gap 1 "$@" ;;
thread) rankwatch campaign --faults known,unknown --inject thread --runs 1 --faults-per-run 12 --gap 1 "$@" ;;
clean) rankwatch campaign --runs 0 --clean-runs "${CLEAN_RUNS:-7}" --clean-seconds 30 "$@" ;;
programs)
    seq 1 30000000 >numbers.txt
    echo 'scale = 30000; 4 * a(1)' >pi.bc
    echo 'while 1 { incr n }' >count.tcl
    echo '$h{rand()} = 1 while 1' >hash.pl
    rankwatch campaign --runs 1 --faults-per-run 28 --gap 1 \
        --program 'cpu:bc -lq pi.bc' \
        --program 'cpu:gawk "BEGIN { while (1) x += sqrt(x + 1) }"' \
        --program 'cpu:tclsh count.tcl' \
        --program 'cpu:sysbench cpu run' \
        --program 'cpu:sha512sum /dev/zero' \
        --program 'mem:xz -9 -T1 -c numbers.txt' \
        --program 'mem:zstd -19 --single-thread -c numbers.txt' \
        --program 'mem:bzip2 -9 -c numbers.txt' \
        --program 'mem:sort -R --parallel=1 -S 1G numbers.txt' \
        --program 'mem:jq -s add numbers.txt' \
        --program 'mem:perl hash.pl' \
        --program 'sock:sh -c "iperf3 -s -B 127.0.0.1 -p 25201 & until iperf3 -c 127.0.0.1 -p 25201; do :; done"' \
        --program 'sock:sh -c "socat -u UNIX-LISTEN:s,unlink-early OPEN:/dev/null & socat -u OPEN:/dev/zero UNIX-CONNECT:s,retry=99,interval=0.01"' \
        --program 'sock:sh -c "nc -dl 127.0.0.1 25202 >/dev/null & until nc 127.0.0.1 25202 </dev/zero; do :; done"' \
        "$@"
    rm -f numbers.txt pi.bc count.tcl hash.pl s
    ;;
*) echo "accuracy.sh: PART is training, known, unknown, thread, programs or clean" >&2 && exit 2 ;;
esac
