# shellcheck shell=bash
# Completion for Roced's programs. The words come from the program's own --help.

_roced_complete() {
  local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} command=("${COMP_WORDS[0]/#\~/$HOME}")
  local help subcommands words value i
  COMPREPLY=()
  # Bash makes three words of --flag=value.
  [[ $previous != = ]] || previous=${COMP_WORDS[COMP_CWORD - 2]}
  [[ $current != = ]] || current=

  for ((i = 1; ; i++)); do
    if ((i == 1)) || [[ ${COMP_WORDS[i - 1]} == "${command[-1]}" ]]; then
      help=$("${command[@]}" --help 2>/dev/null)
      subcommands=$(sed -n '/^Subcommands:/,/^$/s/^  \([a-z][a-z-]*\).*/\1/p' <<<"$help")
    fi
    ((i < COMP_CWORD)) || break
    if [[ ${COMP_WORDS[i]} == -- ]]; then
      ! declare -F _command_offset >/dev/null || _command_offset $((i + 1))
      return 0
    fi
    if [[ -n ${COMP_WORDS[i]} ]] && grep -qxF -e "${COMP_WORDS[i]}" <<<"$subcommands"; then command+=("${COMP_WORDS[i]}"); fi
  done

  # What the help calls the value of the flag before this word, if that takes one.
  value=$(awk -v flag="$previous" '/^  -/ && index("," $1 ",", "," flag ",") && /^  [^ ]+ [^ ]/ { print $2; exit }' <<<"$help")
  if [[ $value == *\{*\}* ]]; then
    value=${value#*\{}
    words=${value%%\}*}
  elif [[ $value == *\|* ]]; then
    words=$value
  elif [[ $previous == --interface ]]; then
    words=$(ls /sys/class/net)
  elif [[ $value == USER || $value == GROUP ]]; then
    words=$(compgen -A "${value,,}")
  elif [[ -n $value ]]; then
    return 0
  elif [[ $current == -* || ${command[0]##*/} == roced ]]; then
    words=$(awk '/^  -/ { print $1 }' <<<"$help")
  else
    words="$subcommands $(sed -n '/^Positionals:/,/^$/s/.*{\(.*\)}.*/\1/p' <<<"$help")"
  fi
  mapfile -t COMPREPLY < <(compgen -W "${words//[,|]/ }" -- "$current")
}

complete -o default -F _roced_complete roced roce roce-perf roce-selftest
