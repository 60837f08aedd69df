#!/bin/sh
# Records one part of the accuracy campaign for one application, into FOLDER/PART. Run it on an idle node.
# usage: accuracy.sh FOLDER PART NAME COMMAND...
# The `programs` part needs gzip, bzip2, xz, g++, perl, awk, node, iperf3, socat and OpenBSD's nc.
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
    echo '#include <regex>
bool f(std::string s) { return std::regex_match(s, std::regex(s)); }' >regex.cpp
    rankwatch campaign --runs 1 --faults-per-run 12 --gap 2 \
        --program 'cpu:gzip -9 -c numbers.txt' \
        --program 'cpu:md5sum /dev/zero' \
        --program 'cpu:perl -e "1 while 1"' \
        --program 'cpu:awk "BEGIN { while (1) x += sin(x) }"' \
        --program 'cpu:node -e "for (;;);"' \
        --program 'mem:xz -6 -c numbers.txt' \
        --program 'mem:bzip2 -9 -c numbers.txt' \
        --program 'mem:g++ -O2 -pipe -S -o - regex.cpp' \
        --program "mem:perl -e '\$h{int rand 1e6}++ while 1'" \
        --program 'sock:sh -c "iperf3 -s -B 127.0.0.1 -p 45201 & sleep 0.02; until iperf3 -c 127.0.0.1 -p 45201; do :; done"' \
        --program 'sock:sh -c "socat -u ABSTRACT-LISTEN:rankwatch /dev/null & socat -u /dev/zero ABSTRACT-CONNECT:rankwatch,retry=99,interval=0.01"' \
        --program 'sock:sh -c "nc -dl 127.0.0.1 45202 & until nc 127.0.0.1 45202 </dev/zero; do :; done"' \
        "$@"
    rm numbers.txt regex.cpp
    ;;
*) echo "accuracy.sh: PART is training, known, unknown, thread, programs or clean" >&2 && exit 2 ;;
esac
