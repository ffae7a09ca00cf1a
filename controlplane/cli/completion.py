"""`rouse completion`: scripts that ask `rouse __complete` at each Tab, as kubectl does for its plugins."""

import argparse
import sys

from controlplane.cli.main import main
from controlplane.runtime.errors import UserError

_BASH = r"""_rouse_complete() {
    local -a words
    local line
    # From the line, since COMP_WORDS is also split at = and :.
    read -ra words <<<"${COMP_LINE:0:COMP_POINT}"
    [[ ${COMP_LINE:COMP_POINT-1:1} == [[:space:]] ]] && words+=("")
    COMPREPLY=()
    while IFS= read -r line; do
        case $line in
        :0) compopt -o default 2>/dev/null ;;
        :*) ;;
        *) COMPREPLY+=("${line%%$'\t'*}") ;;
        esac
    done < <(rouse __complete "${words[@]:1}" 2>/dev/null)
}
complete -F _rouse_complete rouse
"""

_ZSH = r"""#compdef rouse
_rouse() {
    local -a lines offers
    lines=("${(@f)$(rouse __complete "${(@Q)words[2,CURRENT]}" 2>/dev/null)}")
    [[ $PREFIX == -*=* ]] && compset -P 1 '*='
    if [[ $lines[-1] == :0 ]]; then
        _files
    else
        offers=("${(@)${(@)lines[1,-2]//:/\\:}/$'\t'/:}")
        _describe rouse offers
    fi
}
if [[ $funcstack[1] == _rouse ]]; then _rouse "$@"; else compdef _rouse rouse; fi
"""

_FISH = r"""function __rouse_complete
    set -l word (commandline --current-token --cut-at-cursor)
    set -l before (commandline --current-process --tokenize --cut-at-cursor)
    set -e before[1]
    set -l lines (rouse __complete $before "$word" 2>/dev/null)
    set -l flag (string match -r -- '^-[^=]*=' "$word")
    if test "$lines[-1]" = :0
        __fish_complete_path "$word"
    else
        for line in (string match -v -- ':*' $lines)
            printf '%s\n' "$flag$line"
        end
    end
end
complete --command rouse --no-files --arguments '(__rouse_complete)'
"""

_SCRIPTS = {"bash": _BASH, "zsh": _ZSH, "fish": _FISH}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", nargs="?", choices=_SCRIPTS)
    parser.epilog = "For bash or zsh: source <(rouse completion bash). For fish: rouse completion fish | source."


def run(options: argparse.Namespace) -> int:
    if not options.shell:
        raise UserError(f"name a shell: {', '.join(_SCRIPTS)}")
    print(_SCRIPTS[options.shell], end="")
    return 0


def for_kubectl() -> int:
    """Run the program `kubectl_complete-rouse`."""
    return main(["__complete", *sys.argv[1:]])
