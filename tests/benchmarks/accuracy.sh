#!/bin/sh
# Records one part of the accuracy campaign for one application, into FOLDER/PART. Run it on an idle node.
# usage: accuracy.sh FOLDER PART NAME COMMAND...
# The `programs` part needs bc, tcl, jq, zstd, lz4, gcc, iperf and ncat.
set -eu
output=$1/$2 part=$2 name=$3
shift 3
set -- -o "$output" --name "$name" --seed "$(printf %s "$part$name" | cksum | cut -d' ' -f1)" -- "$@"

case $part in
training) rankwatch campaign --faults training --runs 1 --faults-per-run 18 --gap 1 --clean-runs 1 --clean-seconds 8 "$@" ;;
known | unknown) rankwatch campaign --faults "$part" --runs 1 --faults-per-run 30 --gap 2 "$@" ;;
thread) rankwatch campaign --faults known,unknown --inject thread --runs 1 --faults-per-run 12 --gap 2 "$@" ;;
clean) rankwatch campaign --runs 0 --clean-runs "${CLEAN_RUNS:-12}" --clean-seconds 30 "$@" ;;
programs)
    seq 1 6000000 >numbers.txt
    seq 1 4000 | sed 's/.*/int f&(int x) { int s = 0; while (x--) s += x * & ^ s; return s; }/' >many.c
    echo 'scale = 9000; 4 * a(1)' >pi.bc
    echo 'while 1 { incr n }' >loop.tcl
    rankwatch campaign --runs 1 --faults-per-run 12 --gap 2 \
        --program 'cpu:sha1sum /dev/zero' \
        --program 'cpu:base64 /dev/zero' \
        --program 'cpu:bc -l pi.bc' \
        --program 'cpu:tclsh loop.tcl' \
        --program 'cpu:jq -n "last(range(1e12))"' \
        --program 'mem:zstd -19 -c numbers.txt' \
        --program 'mem:lz4 -12 -B7 -c numbers.txt' \
        --program 'mem:sort -R --parallel=1 numbers.txt' \
        --program 'mem:gcc -O2 -pipe -S -o - many.c' \
        --program 'sock:sh -c "iperf -s -B 127.0.0.1 -p 25201 & while :; do iperf -c 127.0.0.1 -p 25201; done"' \
        --program 'sock:sh -c "ncat --recv-only -l 127.0.0.1 25202 & until ncat 127.0.0.1 25202 </dev/zero; do :; done"' \
        --program 'sock:sh -c "rm -f s; ncat --recv-only -lU s & until ncat -U s </dev/zero; do :; done"' \
        "$@"
    rm -f numbers.txt many.c pi.bc loop.tcl s
    ;;
*) echo "accuracy.sh: PART is training, known, unknown, thread, programs or clean" >&2 && exit 2 ;;
esac
