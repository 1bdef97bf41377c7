# What gapscope runs on a host. It arrives on the standard input of sh, so nothing is installed, and it
# only reads. POSIX sh, with options that both GNU and BusyBox tools have.

LC_ALL=C TZ=UTC0 SYSTEMD_COLORS=0 PATH=$PATH:/usr/local/bin:/usr/bin:/bin
export LC_ALL TZ SYSTEMD_COLORS PATH
unset GZIP GREP_OPTIONS OMP_NUM_THREADS OMP_THREAD_LIMIT

WINDOW=4096 # bytes in a checksum

# reply MARK FUNCTION ARGUMENT...: prints its output, MARK, the end of its stderr, its status, MARK
reply() {
    mark=$1
    shift
    { said=$({ ("$@" 3>&-) 2>&1 >&3; printf '\n%s' "$?"; } | tail -c 1000); } 3>&1 </dev/null
    printf '%s%s%s' "$mark" "$said" "$mark"
}

# Into a pipe, grep and head write a few KiB at a time, which costs more than their real work.
if stdbuf -o64K dd iflag=skip_bytes,count_bytes status=none count=0 </dev/null >/dev/null 2>&1; then
    in_blocks() { stdbuf -o64K "$@"; }
    slice() { dd bs=64K iflag=skip_bytes,count_bytes status=none skip="$1" count="$2"; }
else
    in_blocks() { "$@"; }
    slice() { dd bs=1 skip="$1" count=0 2>/dev/null && head -c "$2"; }
fi

# sh reports only the last status of a pipeline, so the earlier stages report their own.
stage() { "$@" || echo gapscope-stage-failed >&2; }
has() { command -v "$1" >/dev/null 2>&1; }
briefly() { if has timeout; then timeout 15 "$@"; else "$@"; fi; }
matching() { in_blocks grep -a -E -e "$1" || [ $? -eq 1 ]; }

hello() {
    date +%s
    for tool in dd grep gzip head md5sum stat tail tr wc; do has "$tool" || echo "$tool"; done
}

# printf is built in, so the password shows in no process list.
try_sudo() { printf '%s\n' "$1" | sudo -k -S sh -c : 2>/dev/null; }

# processes NAME_PATTERN: their folders in /proc. A killed one stays listed until its parent collects it.
processes() {
    grep -l -x -E -e "$1" /proc/[0-9]*/comm 2>/dev/null | while read -r comm; do
        if grep -q -s '^State:.[^ZX]' "${comm%/comm}/status"; then echo "${comm%/comm}"; fi
    done
}

# limits CGROUP_FOLDER [PROCESS]: its CPUs, and the limits of its cgroups and those above them. With no
# process, those of the top cgroup, which in a container is the container's.
limits() {
    [ -z "$2" ] || grep Cpus_allowed_list: "$2/status"
    { printf '%s\n' :: :cpu: :memory:; [ -z "$2" ] || cat "$2/cgroup"; } | while IFS=: read -r _ kind path; do
        case $kind in '' | cpu | cpu,cpuacct | cpuacct,cpu | memory) ;; *) continue ;; esac
        while :; do
            at=$1/$kind$path
            echo cpu_quota, $(cat "$at/cpu.max" "$at/cpu.cfs_quota_us" "$at/cpu.cfs_period_us")
            echo memory_limit, $(cat "$at/memory.max" "$at/memory.limit_in_bytes")
            case $path in */*) path=${path%/*} ;; *) break ;; esac
        done
    done 2>/dev/null
}

# facts GPU_FIELDS DAEMON_PATTERN CGROUP_FOLDER [PROCESS]
# Of a daemon's environment, which may hold secrets, two settings leave the host.
facts() {
    echo "cpus, $(nproc)"
    echo "online, $(grep -c '^cpu[0-9]' /proc/stat)"
    grep MemTotal: /proc/meminfo
    limits "$3" "$4"
    for process in $(processes "$2"); do
        printf 'daemon\t'
        { tr '\n\000' ' \n' <"$process/environ" || echo unreadable; } |
            grep -a -E '^(CUDA_VISIBLE_DEVICES=|CUDA_DEVICE_ORDER=|unreadable$)' | tr '\n' '\t'
        echo
    done
    briefly nvidia-smi --query-gpu="$1" --format=csv,noheader,nounits 2>&1
    printf '\nstatus, %s\n' "$?"
}

# GPU samples

smi() { TZ=UTC briefly nvidia-smi "$@" 2>&1; true; }

# tagged TAG SECONDS OPTIONS: one write a line, so that the lines of two programs cannot tear each other
tagged() {
    if has stdbuf; then by_line="stdbuf -oL"; else by_line=; fi
    TZ=UTC timeout "$2" $by_line nvidia-smi $3 | while IFS= read -r line; do printf '%s%s\n' "$1" "$line"; done
}

# sample SECONDS QUERY_OPTIONS DMON_OPTIONS: the time, then the lines of both
sample() {
    has timeout || { echo "the host has no timeout program" >&2; return 1; }
    date +t%s
    [ -z "$3" ] || tagged d "$1" "$3" &
    tagged q "$1" "$2"
    wait
}

# Files

is_packed() { case $1 in *.gz | *.xz | *.zst | *.zstd | *.bz2) ;; *) false ;; esac; }

unpack() {
    case $1 in
    *.gz) gzip -dc ;;
    *.xz) xz -dc ;;
    *.zst | *.zstd) zstd -dc ;;
    *.bz2) bzip2 -dc ;;
    esac <"$1"
}

unpacked_size() { stage unpack "$1" | wc -c; }

# part FILE START COUNT
part() {
    if is_packed "$1"; then
        unpack "$1" 2>/dev/null | tail -c +"$(($2 + 1))" | head -c "$3"
    else
        slice "$2" "$3" <"$1"
    fi
}

# back_to_last FILE PATTERN: in reverse, up to 50 lines that follow the last match, and then that line.
# With no match, the first 50.
back_to_last() {
    if is_packed "$1"; then
        unpack "$1" | grep -a -A 50 -E -e "$2" | tail -n 51 | sed '1!G;h;$!d'
    else
        tac <"$1" | grep -a -m 1 -B 50 -E -e "$2" || head -n 50 <"$1" | sed '1!G;h;$!d'
    fi 2>/dev/null
    true
}

# before FILE END MOST: the bytes that lead up to END
before() { if [ "$2" -gt "$3" ]; then part "$1" "$(($2 - $3))" "$3"; else part "$1" 0 "$2"; fi; }
sum_before() { before "$1" "$2" "$WINDOW" | md5sum | tr -d ' -'; }

sums_before() {
    file=$1
    shift
    for end; do sum_before "$file" "$end"; done
}

# describe ROLE FILE: role, path, and "size inode mtime checksum" or why it is unreadable; NUL after each
describe() {
    [ -e "$2" ] || return 0
    if [ ! -f "$2" ]; then
        about=special
    elif [ ! -r "$2" ]; then
        about=forbidden
    else
        about=$(stat -L -c '%s %i %Y' "$2") || return 0
        end=${about%% *}
        if [ "$end" -gt "$WINDOW" ] || is_packed "$2"; then end=$WINDOW; fi
        about="$about $(sum_before "$2" "$end")"
    fi
    printf '%s\000' "$1" "$2" "$about"
}

# rotations FILE: more names than are rotations of it. logs/read/rotated.py decides which are.
rotations() {
    for file in "$1"[._-][0-9_]* "$1"[._-]old* "$1".gz "$1".xz "$1".zst* "$1".bz2 \
        "${1%.*}"[._-][0-9_]*."${1##*.}"* "${1%.*}"[._-]old."${1##*.}"*; do describe near "$file"; done
}

with_rotations() {
    printf '%s\000' named "$1" absent
    describe named "$1"
    rotations "$1"
}

# moved_rotations NAME...: where such a name exists itself, the rotations are those of another log
moved_rotations() { for name; do [ -e "$name" ] || rotations "$name"; done; }

# logrotate_config PATTERN...: the working folder, then each file that sets an olddir
logrotate_config() {
    pwd
    IFS=
    for pattern; do
        for file in $pattern; do
            if [ -f "$file" ]; then set -- "$@" "$file"; fi
        done
        shift
    done
    grep -l -s olddir /dev/null "$@" | while read -r file; do cat "$file" && echo; done
}

# search_around FOLDER NAME_PATTERN INODE...
search_around() {
    folder=$1 pattern=$2 by_inode=
    shift 2
    for inode; do by_inode="$by_inode -o -inum $inode"; done
    find "$folder/" -maxdepth 2 -type f \( -name "$pattern" $by_inode \) 2>/dev/null | head -n 500 |
        while IFS= read -r file; do describe near "$file"; done
}

# list_files PATTERN INODE...: the matches, what may be their rotations, and those inodes in the same folder
list_files() {
    pattern=$1 folder=${1%/*} IFS=
    shift
    if [ -e "$pattern" ]; then
        with_rotations "$pattern"
    else
        # Unquoted and with no IFS, the pattern is globbed, but never split or run.
        for name in $pattern; do with_rotations "$name"; done
    fi
    for inode; do
        find "$folder/" -maxdepth 1 -inum "$inode" | while read -r file; do describe near "$file"; done
    done
    while [ -n "$folder" ] && [ ! -e "$folder" ]; do folder=${folder%/*}; done
    if [ -d "$folder" ] && [ ! -x "$folder" ]; then printf '%s\000' named "$folder" forbidden; fi
}

# line_end FILE NEAR: where the last whole line before NEAR ends, and the checksum there
line_end() {
    loose=$({ before "$1" "$2" 65536 | tr '\000' '\n'; echo; } | tail -n 1 | wc -c)
    if [ "$loose" -gt 65536 ]; then end=$2; else end=$(($2 - loose + 1)); fi
    echo "$end"
    sum_before "$1" "$end"
}

# first_line FILE: with its newline, if it has one within 64 KiB
first_line() { part "$1" 0 65536 | head -n 1; }

# A daemon that writes on after truncation leaves a hole of NULs, which grep would hold as one line.
starts_with_hole() { [ "$(part "$1" "$2" 1 | tr -d '\000' | wc -c)" -eq 0 ]; }

# kept FILE START END PATTERN
kept() {
    if starts_with_hole "$1" "$2"; then
        stage part "$1" "$2" "$(($3 - $2))" | tr -d '\000' | stage matching "$4"
    else
        stage part "$1" "$2" "$(($3 - $2))" | stage matching "$4"
    fi
}

# opening FILE START END PATTERN COUNT
opening() { kept "$@" 2>/dev/null | head -c "$5" | gzip -1; }

# send_kept FILE START END PATTERN
send_kept() { kept "$@" | gzip -1; }

# send_checked FILE START END PATTERN INODE [OFFSET CHECKSUM]...: status 75 if it is another file by now
send_checked() {
    file=$1
    send_kept "$@" || return
    about=$(stat -L -c '%i %s' "$file")
    [ "${about% *}" = "$5" ] || return 75
    is_packed "$file" || [ "${about#* }" -ge "$3" ] || return 75
    shift 5
    while [ $# -gt 0 ]; do
        [ "$(sum_before "$file" "$1")" = "$2" ] || return 75
        shift 2
    done
}

# offset_of_time FILE SIZE ISO_TIME: where the daemon's lines reach that time; -1 if none has a time
offset_of_time() {
    part "$1" 0 "$2" | tr '\000' '\n' | awk -v since="$3" '
        /cuzk_/ && match($0, /[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]T[0-9:]+\.[0-9]+Z/) {
            timed = 1
            if (substr($0, RSTART, 19) >= since) exit
        }
        { offset += length($0) + 1 }
        END { printf "%.0f\n", timed ? offset : -1 }'
}

# holds FILE PATTERN: prints yes if a line matches
holds() {
    if is_packed "$1"; then unpack "$1"; else cat "$1"; fi | tr -d '\000' |
        if grep -a -q -E -e "$2"; then echo yes; fi
}

# The journal and Docker

# journal UNIT OPTION...
journal() {
    unit=$1
    shift
    journalctl --unit="$unit" --no-pager --quiet --all --utc --output=short-iso-precise "$@"
}

# entry_at UNIT CURSOR: the cursor of the unit's first entry from there on
entry_at() { journalctl --unit="$1" --no-pager --quiet --output=export --cursor="$2" | head -n 1; }

# container NAME OPTION...: its stderr is half of the log, so a complaint from Docker is asked for apart
container() {
    name=$1
    shift
    docker logs --timestamps "$@" -- "$name" 2>&1 || { docker logs --tail 0 -- "$name" >&2; false; }
}

# send_stream PATTERN journal|container NAME OPTION...
send_stream() {
    pattern=$1
    shift
    stage "$@" | stage matching "$pattern" | gzip -1
}

# Curio prints much else between two proofs, so the search goes far back.
last_journal_line() { journal "$2" --reverse --lines=100000 2>/dev/null | grep -a -m 1 -E -e "$1"; true; }

# journal_startup UNIT UNTIL PATTERN FIRST_PATTERN: the matching lines, newest first, back to the first kind
journal_startup() {
    journal "$1" --reverse --until="@$2" | awk -v wanted="$3" -v first="$4" '$0 ~ wanted { print; if ($0 ~ first) exit }'
}

container_startup() { container "$1" --until "$2" | matching "$3"; }

# unit_state UNIT, container_state NAME: a line that says whether it runs, then the last line of its log
unit_state() {
    echo "$(briefly systemctl is-active -- "$1")"
    journal "$1" --lines=1
    true
}

container_state() {
    echo "$(briefly docker inspect --type container --format '{{.State.Running}}' -- "$1")"
    container "$1" --tail 1
    true
}

# containers PATTERN: the name and the last matching line of each that has one
containers() {
    has docker || return 0
    names=$(briefly docker ps --all --last 30 --format '{{.Names}}') || return
    for name in $names; do
        line=$(briefly docker logs --timestamps --tail 2000 -- "$name" 2>&1 | matching "$1" | tail -n 1)
        [ -z "$line" ] || printf '%s %s\n' "$name" "$line"
    done
}

# Processes

# output PROCESS LINK: kind, process, link, target and cgroup, NUL after each
output() {
    target=$(readlink "$2")
    [ -f "$2" ] && kind=file || kind=other
    if [ ! "$2" -ef "$target" ] && [ "$2" -ef "$1/root$target" ]; then
        target=$1/root$target # inside a container
    fi
    printf '%s\000' "$kind" "$1" "$2" "$target" "$(cat "$1/cgroup")"
}

# outputs NAME_PATTERN: stdout and stderr of each such process
outputs() {
    for process in $(processes "$1"); do
        output "$process" "$(behind_tee "$process/fd/1")"
        output "$process" "$(behind_tee "$process/fd/2")"
    done
}

# supervisor_outputs LINK: the files being written by the nearest ancestor that does not print into that
# pipe itself, as a wrapper script would. Status 77 if this user may not see them.
supervisor_outputs() {
    process=${1%/fd/*} pipe=$(readlink "$1")
    while [ "$(readlink "$process/fd/1")" = "$pipe" ] || [ "$(readlink "$process/fd/2")" = "$pipe" ]; do
        parent=$(grep PPid: "$process/status" | tr -d -c 0-9)
        [ "${parent:-0}" -gt 0 ] || return 0
        process=/proc/$parent
    done
    [ -r "$process/fd" ] || return 77
    for link in "$process"/fd/*; do
        if [ -f "$link" ] && grep -q '^flags:.*[12]$' "$process/fdinfo/${link##*/}"; then output "$process" "$link"; fi
    done
}

# clock_and_view: the time, and a second word if other users' processes cannot be seen
clock_and_view() {
    date +%s
    [ -r /proc/1/comm ] || echo hidden
}

# printing_to FILE: the processes that have it as their stdout or stderr
printing_to() {
    for link in /proc/[0-9]*/fd/[12]; do
        if [ "$link" -ef "$1" ]; then echo "${link%/fd/*}"; fi
    done
}

command_line() { cat "$1/cmdline"; }

# config PROCESS PATH MOST_BYTES: a line that says how the file stands, then its text. The path is the
# process's own, which may be in a container.
config() {
    case $2 in /*) top=$1/root ;; *) top=$1/cwd ;; esac
    if [ ! -d "$top" ] && [ "$top" = "$1/root" ] && [ "$(cat "$1/mountinfo")" = "$(cat /proc/self/mountinfo)" ]; then
        top=/
    fi
    file=$top/$2
    folder=${file%/*}
    while [ ! -e "$folder" ] && [ "$folder" != "$top" ]; do folder=${folder%/*}; done
    if [ ! -x "$folder" ] || { [ -f "$file" ] && [ ! -r "$file" ]; }; then
        echo forbidden
    elif [ ! -f "$file" ]; then
        echo absent
    else
        # The 22nd field of stat is the start, in hundredths of a second since the boot.
        started=$(awk '/^btime/ { boot = $2 } /\) / { sub(/.*\) /, ""); printf "%.0f", boot + $20 / 100 + 2 }' \
            /proc/stat "$1/stat")
        if [ "$(stat -L -c %Y "$file")" -gt "$started" ]; then echo changed; else echo current; fi
        head -c "$3" "$file"
    fi
}

# behind_tee LINK: the first file of a tee that reads this pipe, or else the link itself
behind_tee() {
    if [ -p "$1" ]; then
        for tee in $(processes tee); do
            if [ "$(readlink "$tee/fd/0")" = "$(readlink "$1")" ]; then
                echo "$tee/fd/3"
                return
            fi
        done
    fi
    echo "$1"
}
