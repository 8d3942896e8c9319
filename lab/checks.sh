#!/usr/bin/env bash
# What the lab's profiles share. Each sources it, and the machine switches off when that script ends.
set -euo pipefail
trap 'echo "lab: $([ $? = 0 ] && echo passed || echo failed)"; sleep 1; echo b > /proc/sysrq-trigger' EXIT
export PATH=/lab:/usr/sbin:/usr/bin PLIMSOLL_REQUIRE=process,container,programs NO_COLOR=1

# How the programs under test are started.
caller=(setpriv --reuid 1500 --regid 1500 --clear-groups)

# These take minutes under emulation, and the lab has no Java.
# shellcheck disable=SC2034
slow=(--skip cpython --skip jvm- --skip venv-and-pip --skip long_names --skip thousands_of_variables)

# usage: tests NAME [FILTER]...
tests() {
    "${caller[@]}" "/lab/tests/$1" "${@:2}" | tee /run/said || return
    grep -q '^test result: ok. [1-9]' /run/said || return
    echo "lab: ran $* $(sed -n 's/^test result: ok. \(.* ignored\).*/(\1)/p' /run/said)"
}

# usage: shows TIER TEXT. What `doctor` says of the tier must include the text.
shows() {
    "${caller[@]}" plimsoll doctor | sed -n "/^$1:/,/^$/p" | tee /run/said
    grep -q "$2" /run/said
}

# usage: refused BACKEND TEXT. The refusal must include the text, and nothing may have run.
refused() {
    local status=0
    install -d -m 777 /run/trap
    "${caller[@]}" plimsoll run --backend "$1" --floor "${1/gvisor/kernel}" --rw /run/trap -- touch /run/trap/ran \
        2> /run/said || status=$?
    cat /run/said
    [ $status = 125 ]
    [ ! -e /run/trap/ran ]
    grep -q "$2" /run/said
    echo "lab: ran nothing on $1, and named the cause ($2)"
}

# For the profiles that boot systemd.
set_up_host() {
    useradd --uid 1500 --create-home lab
    echo "lab: Linux $(uname -r), $(systemctl --version | head -n 1)"
}

# usage: in_docker OPTION... Programs then start in a new container, with Docker's defaults but for these options.
in_docker() {
    if ! systemctl is-active --quiet docker; then
        systemctl start docker
        install -d -m 777 /run/trap
        # Importing is slow under emulation, so the image is the machine's own, and `/usr` comes as a volume.
        tar -c -C / etc --no-recursion bin lib lib64 sbin tmp var var/tmp root home home/lab | docker import - lab
        echo "lab: ran $(docker info --format 'Docker {{.ServerVersion}}, with {{.SecurityOptions}}')"
    fi
    echo "lab: ran the following with docker run $*"
    caller=(docker run --rm -v /usr:/usr:ro -v /lab:/lab:ro -v /run/trap:/run/trap -e PATH -e PLIMSOLL_REQUIRE "$@" lab)
}

# usage: runs TIER TEXT [OPTION]... The result of a run on that tier must include the text.
runs() {
    local backend=${1/kernel/gvisor}
    "${caller[@]}" plimsoll run --json --backend "$backend" --floor "$1" "${@:3}" -- true | tee /run/said
    grep -q '"exit_code":0\|"code":0' /run/said
    grep -q "$2" /run/said
    echo "lab: ran on $1${3:+ with ${*:3}} ($2)"
}
