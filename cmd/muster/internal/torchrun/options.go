// Package torchrun reads a command line of PyTorch's torchrun, and says what it means for Muster: the job, this node's workers,
// and how each command is started and where its output goes. It follows torchrun of PyTorch 2.10.
//
// It starts no job. It may use whatever cmd/muster may, except conf and cobra.
package torchrun

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
)

// option is one of torchrun's flags.
type option struct {
	name, short string
	// fallback is torchrun's default. A switch has none.
	fallback string
	isSwitch bool
	// shared means that Muster has a setting of this name and meaning, whose flag serves.
	shared bool
	// check, if set, refuses a value as torchrun's parser does.
	check func(string) error
	// noVariable means that torchrun reads no PET_ variable for it.
	noVariable bool
	help       string
	// ignored, in place of help, says why the option has no effect.
	ignored string
}

func options() []option {
	return []option{
		{name: "nnodes", fallback: "1:1", help: "number of nodes, or MIN:MAX"},
		{name: "nproc-per-node", fallback: "1", help: "workers on this node: a number, gpu, xpu, cpu or auto"},
		{name: "standalone", isSwitch: true, help: "run on this node alone, under a new ID"},
		{name: "rdzv-id", fallback: "none", help: "the job's ID, the same on every node"},
		{name: "rdzv-backend", fallback: "static", help: "with static, --node-rank and --master-addr count"},
		{name: "rdzv-endpoint", help: "with the static backend, --master-addr and --master-port as HOST:PORT"},
		{name: "rdzv-conf", help: "KEY=SECONDS,… for timeout, join_timeout and last_call_timeout"},
		{name: "node-rank", fallback: "0", check: isInteger, help: "this node's place; without it, nodes take them as they come"},
		{name: "master-addr", help: "MASTER_ADDR, on one node or with --node-rank (default: rank 0's address)"},
		{name: "master-port", check: isInteger, help: "MASTER_PORT (default: a free port)"},
		{name: "local-addr", help: "the same as --advertise"},
		{name: "max-restarts", shared: true, check: isInteger},
		{name: "role", fallback: "default", help: "the workers' role"},
		{name: "module", short: "m", isSwitch: true, help: "run the script as a module, like python -m"},
		{name: "no-python", isSwitch: true, help: "run the script itself, and not with Python"},
		{name: "run-path", isSwitch: true, help: "run the script with runpy.run_path"},
		{name: "virtual-local-rank", isSwitch: true, help: "give each worker LOCAL_RANK 0, and only its own GPU"},
		{name: "signals-to-handle", fallback: "SIGTERM,SIGINT,SIGHUP,SIGQUIT", help: "signals that stop this node's workers"},
		{name: "log-dir", shared: true},
		{name: "redirects", short: "r", fallback: "0", help: "send to files: 1 stdout, 2 stderr, 3 both, or by local rank as in 0:1,1:2"},
		{name: "tee", short: "t", fallback: "0", help: "like --redirects, and also print each line after its worker's name"},
		{name: "local-ranks-filter", help: "print the output of these local ranks only, such as 0,1"},
		{name: "duplicate-stdout-filters", help: "copy teed lines that hold one of these texts to filtered_stdout.log"},
		{name: "duplicate-stderr-filters", help: "copy teed lines that hold one of these texts to filtered_stderr.log"},
		{name: "monitor-interval", check: isNumber, ignored: "Muster hears of an exit at once"},
		{name: "start-method", check: isOneOf("spawn", "fork", "forkserver"), ignored: "every worker is a process of its own"},
		{name: "event-log-handler", ignored: "see muster events"},
		{name: "logs-specs", noVariable: true, ignored: "Muster loads no plugins, and writes the default files"},
		{
			name:       "numa-binding",
			noVariable: true,
			check:      isOneOf("node", "socket", "exclusive", "core-complex"),
			ignored:    "Muster binds no worker to cores; use numactl with --no-python",
		},
	}
}

func isInteger(value string) error {
	if _, err := strconv.Atoi(strings.TrimSpace(value)); err != nil {
		return errors.New("it must be a whole number")
	}
	return nil
}

func isNumber(value string) error {
	if _, err := strconv.ParseFloat(strings.TrimSpace(value), 64); err != nil {
		return errors.New("it must be a number")
	}
	return nil
}

func isOneOf(choices ...string) func(string) error {
	return func(value string) error {
		if !slices.Contains(choices, value) {
			return fmt.Errorf("it must be one of %s", strings.Join(choices, ", "))
		}
		return nil
	}
}

// Define adds torchrun's flags to a set that has Muster's max-restarts and log-dir already.
func Define(flags *pflag.FlagSet) {
	for _, o := range options() {
		switch {
		case o.shared:
		case o.isSwitch:
			flags.BoolP(o.name, o.short, false, o.help)
		case o.ignored != "":
			flags.String(o.name, "", "has no effect: "+o.ignored)
		default:
			flags.StringP(o.name, o.short, o.fallback, o.help)
		}
	}
}

// Parse sets the flags from a command line, and else from torchrun's PET_ variables. It returns the script and its arguments.
// Its errors are those at which torchrun exits with 2.
func Parse(flags *pflag.FlagSet, words []string, getenv func(string) string) (script []string, err error) {
	if words, err = spellOut(flags, words); err != nil {
		return nil, err
	}
	flags.SetInterspersed(false)
	if err := flags.Parse(words); err != nil {
		return nil, err
	}
	if flags.Changed("help") {
		return nil, pflag.ErrHelp
	}
	for _, o := range options() {
		if err := o.resolve(flags, getenv); err != nil {
			return nil, err
		}
	}
	script = slices.Clone(flags.Args())
	if len(script) == 0 {
		return nil, errors.New("no script to run; name it after the flags, as in: muster torchrun --nproc-per-node 4 train.py")
	}
	// Python's parser takes a -- right after the script for its own, if there has been none before.
	if len(script) > 1 && script[1] == "--" && flags.ArgsLenAtDash() < 0 {
		script = slices.Delete(script, 1, 2)
	}
	return script, nil
}

// resolve gives a flag that is not set the value of its variable, and checks the value.
func (o option) resolve(flags *pflag.FlagSet, getenv func(string) string) error {
	source := "--" + o.name
	variable := "PET_" + strings.ToUpper(strings.ReplaceAll(o.name, "-", "_"))
	if value := getenv(variable); value != "" && !o.noVariable && !flags.Changed(o.name) {
		source = variable
		if o.isSwitch {
			number, err := strconv.Atoi(strings.TrimSpace(value))
			if err != nil {
				return fmt.Errorf("bad %s: %q is neither 0 nor 1", variable, value)
			}
			value = strconv.FormatBool(number != 0)
		}
		if err := flags.Set(o.name, value); err != nil {
			return err
		}
	}
	if value := flags.Lookup(o.name).Value.String(); o.check != nil && flags.Changed(o.name) {
		if err := o.check(value); err != nil {
			return fmt.Errorf("bad %s %q: %w", source, value, err)
		}
	}
	return nil
}

// spellOut completes the flags before the script that are cut short, such as --nproc, which torchrun allows for its own.
func spellOut(flags *pflag.FlagSet, words []string) ([]string, error) {
	words = slices.Clone(words)
	for i := 0; i < len(words) && strings.HasPrefix(words[i], "-") && words[i] != "--"; i++ {
		long, isLong := strings.CutPrefix(words[i], "--")
		if !isLong {
			if awaitsValue(flags, words[i][1:]) {
				i++
			}
			continue
		}
		name, value, hasValue := strings.Cut(long, "=")
		flag := flags.Lookup(name)
		if flag == nil {
			matches := startingWith(strings.ReplaceAll(name, "_", "-"))
			if len(matches) > 1 {
				return nil, fmt.Errorf("--%s could be any of --%s; write it out", name, strings.Join(matches, ", --"))
			}
			if len(matches) == 0 {
				return words, nil // the parser says that it is unknown
			}
			flag = flags.Lookup(matches[0])
		}
		words[i] = "--" + flag.Name
		if hasValue {
			words[i] += "=" + value
		} else if flag.NoOptDefVal == "" {
			i++
		}
	}
	return words, nil
}

// awaitsValue reports whether some short flags, such as mr, end in one whose value is the next word.
func awaitsValue(flags *pflag.FlagSet, letters string) bool {
	for i := range len(letters) {
		if flag := flags.ShorthandLookup(letters[i : i+1]); flag != nil && flag.NoOptDefVal == "" {
			return i == len(letters)-1
		}
	}
	return false
}

func startingWith(prefix string) (names []string) {
	for _, o := range options() {
		if strings.HasPrefix(o.name, prefix) {
			names = append(names, o.name)
		}
	}
	return names
}
