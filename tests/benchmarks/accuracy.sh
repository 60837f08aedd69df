#!/bin/sh
# Records one part of the accuracy campaign for one application, into FOLDER/PART. Run it on an idle node.
# usage: accuracy.sh FOLDER PART NAME COMMAND...
# The `programs` part needs lua5.4, ruby, openssl, pigz, brotli, lzip, gfortran, sqlite3, busybox, curl, ping and redis.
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
    seq 1 6000000 >numbers.txt
    seq 1 4000 | sed 's/.*/subroutine f&(a, n)\nreal a(n)\na = cshift(a, &) * sum(a)\nend/' >many.f90
    echo 'with recursive n(i) as (select 1 union select random() from n) select count(*) from n;' >distinct.sql
    truncate -s 50G zeros
    rankwatch campaign --runs 1 --faults-per-run 12 --gap 1 \
        --program 'cpu:lua5.4 -e "local x = 0 while true do x = x + math.sin(x) end"' \
        --program 'cpu:ruby -e "n = 0; n += 1 while true"' \
        --program 'cpu:openssl enc -aes-256-cbc -pbkdf2 -k key -in /dev/zero' \
        --program 'cpu:pigz -9 -p 1 -c numbers.txt' \
        --program 'cpu:factor 170141183460469232386546718332573188473' \
        --program 'mem:brotli -q 11 -w 24 -c numbers.txt' \
        --program 'mem:lzip -9 -c numbers.txt' \
        --program 'mem:gfortran -O2 -pipe -S -o - many.f90' \
        --program 'mem:sqlite3 :memory: "pragma temp_store = memory" ".read distinct.sql"' \
        --program 'sock:sh -c "busybox httpd -f -p 127.0.0.1:25201 & while :; do curl --noproxy 127.0.0.1 127.0.0.1:25201/zeros; done"' \
        --program 'sock:ping -fq 127.0.0.1' \
        --program 'sock:sh -c "redis-server --port 0 --unixsocket s & while :; do redis-benchmark -s s -t get -l; done"' \
        "$@"
    rm -f numbers.txt many.f90 distinct.sql zeros s
    ;;
*) echo "accuracy.sh: PART is training, known, unknown, thread, programs or clean" >&2 && exit 2 ;;
esac
