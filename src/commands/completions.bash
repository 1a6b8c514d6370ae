
# Where an operand belongs, _nerv offers options. This offers files there, and scripts beside the commands.
# With an empty COMPREPLY, bash completes the names of files and folders by itself.
_nerv_with_files() {
    # bash splits --option=value into three words.
    [[ $3 != = ]] || set -- "$1" "$2" "${COMP_WORDS[COMP_CWORD-2]}"
    _nerv "$1" '' "$3"
    local expected=" ${COMPREPLY[*]} " offered word
    _nerv "$@"
    [[ $2 != -* && $expected == *' --help '* ]] || return 0

    offered=("${COMPREPLY[@]}")
    COMPREPLY=()
    for word in "${offered[@]}"; do
        [[ $word == -* ]] || COMPREPLY+=("$word")
    done
    [[ $expected == *' train '* && ${#COMPREPLY[@]} -gt 0 ]] || return 0

    # The words after a script are its own.
    for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        if [[ $word == *.lua || -f $word ]]; then
            COMPREPLY=()
            return 0
        fi
    done
    mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen -f -X '!*.lua' -- "$2"; compgen -d -S / -- "$2")
}

complete -F _nerv_with_files -o bashdefault -o default nerv
