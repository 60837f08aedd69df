# What installing and removing do to a node besides its files, for deploy/install and the packages alike.

PREFIX=/opt/rankwatch
PACKAGED=$PREFIX/releases/packaged
STATE=/var/lib/rankwatch
ALL_UNITS=(rankwatch{-refresh.timer,-refresh.service,-judge.service,.service,-helper.socket,-helper.service})
ALL_UNITS+=(rankwatch-sampler{.socket,@.service} rankwatch-web.service)

fail() {
    echo "rankwatch: $1" >&2
    exit "${2:-1}"
}

booted() { [[ -d /run/systemd/system ]]; }

add_user() {
    echo "u rankwatch - \"rankwatch fault detector\" $STATE" | systemd-sysusers -
}

# Enables and starts the units given, and restarts those that run. What the administrator has stopped stays so.
start_services() {
    (($# == 0)) || systemctl --quiet enable "$@" || return
    booted || return 0
    rm -rf $STATE/numba # the kernels of earlier releases
    systemctl try-restart rankwatch-helper.service rankwatch-judge.service rankwatch.service &&
        systemctl --no-block try-restart 'rankwatch-web*' &&
        { (($# == 0)) || systemctl start "$@"; }
}

# usage: stop_services SYSTEMD_FOLDER
stop_services() {
    local unit
    for unit in "${ALL_UNITS[@]}"; do
        [[ -e $1/system/$unit ]] || continue
        if booted; then systemctl --quiet stop "${unit/@/@*}"; fi
        systemctl --quiet disable "$unit"
    done
}

refuse_if_slurm_names_hooks() {
    local file
    for file in /etc/slurm/*.conf /run/slurm/conf/*.conf; do
        ! grep -qs "^[^#]*$PREFIX/" "$file" ||
            fail "$file still names a hook in $PREFIX, and a missing hook drains the node; take it out first"
    done
    # Many sites keep slurm.conf elsewhere.
    [[ $(timeout 10 scontrol show config 2>/dev/null) != *" $PREFIX/"* ]] ||
        fail "Slurm still names a hook in $PREFIX, and a missing hook drains the node; take it out first, and reconfigure"
}

remove_leftovers() {
    rm -rf /run/rankwatch $STATE/numba /var/cache/rankwatch-{refresh,web}
}

remove_settings_and_history() {
    rm -rf /etc/rankwatch $STATE $STATE-judge
    rm -rf /etc/systemd/system/rankwatch{,-helper,-judge,-refresh,-sampler,-sampler@,-web}.{service,socket,timer}.d
}
