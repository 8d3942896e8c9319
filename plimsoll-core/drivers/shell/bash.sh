# shellcheck shell=bash
# The parts of the driver that are particular to bash. `common.sh` follows them.

__plimsoll_in=250 __plimsoll_out=251 __plimsoll_err=252
__plimsoll_call_options='+euvxET +o pipefail' __plimsoll_call_traps='ERR DEBUG RETURN'
shopt -s expand_aliases

__plimsoll_read_code() {
    TMOUT=0 LC_ALL=C command read -r -N "$1" __plimsoll_code
    # After `set -a`, a long script would make every program fail to start.
    command export -n __plimsoll_code
} <&250

__plimsoll_read_state() {
    TMOUT=0 IFS='' read -r -d '' __plimsoll_state
}

__plimsoll_list_variables() {
    # `read` would take one byte at a time, which is slow under gVisor.
    local __plimsoll_name IFS=$'\n'
    __plimsoll_names=()
    for __plimsoll_name in $(command compgen -A variable); do
        case $__plimsoll_name in
        BASH | BASH_ALIASES | BASH_ARG* | BASH_CMDS | BASH_COMMAND | BASH_EXECUTION_STRING | BASH_LINENO) ;;
        BASH_MONOSECONDS | BASH_REMATCH | BASH_SOURCE | BASH_SUBSHELL | BASH_TRAPSIG | BASH_VERS*) ;;
        BASHOPTS | BASHPID | COMP_WORDBREAKS | DIRSTACK | EPOCH*TIME | EPOCHSECONDS | EUID | FUNCNAME) ;;
        GROUPS | HISTCMD | LINENO | PIPESTATUS | PPID | RANDOM | SECONDS | SHELLOPTS | SHLVL | SRANDOM) ;;
        UID | _ | __plimsoll_*) ;;
        *) __plimsoll_names+=("$__plimsoll_name") ;;
        esac
    done
}

# An exit inside a function leaves its local variables in view. The global one of each name is marked with
# an attribute that means nothing, and `unset` uncovers it.
__plimsoll_drop_locals() {
    local __plimsoll_name __plimsoll_line
    local -A __plimsoll_marked
    [ "${#FUNCNAME[@]}" -gt 2 ] || return
    __plimsoll_list_variables
    for __plimsoll_name in "${__plimsoll_names[@]}"; do
        while [[ -R $__plimsoll_name ]]; do command unset -n "$__plimsoll_name" || break; done
    done
    command declare -gt "${__plimsoll_names[@]}"
    # This saves a fork for each variable, which is slow under gVisor.
    while TMOUT=0 IFS='=' command read -r __plimsoll_name __plimsoll_line; do
        __plimsoll_marked[=${__plimsoll_name#declare -* }]=1
    done <<< "$(command declare -pt)"
    for __plimsoll_name in "${__plimsoll_names[@]}"; do
        while [[ -z ${__plimsoll_marked[=$__plimsoll_name]} &&
            $(command declare -p "$__plimsoll_name") =~ ^declare\ -[^t\ ]*\  ]]; do
            command unset -v "$__plimsoll_name" || break
        done
    done
    command declare -g +t "${__plimsoll_names[@]}"
}

__plimsoll_print_state() {
    local __plimsoll_index
    __plimsoll_list_variables
    command declare -p "${__plimsoll_names[@]}"
    # A function may have been defined while this was set.
    command printf 'shopt -s extglob\n'
    command declare -f
    for ((__plimsoll_index = ${#DIRSTACK[@]} - 1; __plimsoll_index > 0; __plimsoll_index--)); do
        command printf 'command pushd -n %q\n' "${DIRSTACK[__plimsoll_index]}"
    done
    command shopt -p
    command set +o
    command trap -p
    command alias -p
}

# The code's own EXIT trap is kept aside, and runs at the end of its call. Only bash can tell which is set.
__plimsoll_keep_handler() {
    local __plimsoll_found
    __plimsoll_found=$(command trap -p EXIT)
    case $__plimsoll_found in *__plimsoll_restart*) return ;; esac
    command eval "set -- $__plimsoll_found"
    __plimsoll_handler=${3-}
    __plimsoll_guard_exit
}

__plimsoll_watch_traps() {
    # bash handles the signal once `trap` has run, before any further code. A function in place of `trap`
    # would set off the RETURN trap that it has just set.
    command trap '{ __plimsoll_keep_handler; } 2> /dev/null' WINCH
    # shellcheck disable=SC2154 # Nothing reads the variable.
    alias trap='__plimsoll_trap=$({ ((BASH_SUBSHELL > 1)) || kill -WINCH $$; } 2> /dev/null) trap'
}
