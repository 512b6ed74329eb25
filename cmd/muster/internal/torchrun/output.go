package torchrun

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/sirupsen/logrus"

	"github.com/muster/muster/cmd/muster/internal/console"
	"github.com/muster/muster/internal/runner/procrun"
	"github.com/muster/muster/internal/runner/wrapper"
)

// maxLineBytes is where a line that does not end is broken for the filters.
const maxLineBytes = 1 << 20

// streams is a set of a command's output streams, as torchrun numbers them.
type streams int

const (
	stdout streams = 1 << iota
	stderr
)

func (s streams) name() string {
	if s == stdout {
		return "stdout"
	}
	return "stderr"
}

// streamChoice is a value of --redirects or --tee: streams for every worker, or else by local rank.
type streamChoice struct {
	all    streams
	byRank map[int]streams
}

func (c streamChoice) has(localRank int, stream streams) bool {
	return (c.all|c.byRank[localRank])&stream != 0
}

func (c streamChoice) isEmpty() bool { return c.all == 0 && len(c.byRank) == 0 }

func parseStreamChoice(g given, flag string) (choice streamChoice, err error) {
	value := g.text(flag)
	if !regexp.MustCompile(`^([0-3]|\d{1,4}:[0-3](,\d{1,4}:[0-3])*)$`).MatchString(value) {
		return choice, fmt.Errorf("bad --%s %q: write 0, 1 for stdout, 2 for stderr or 3 for both, or by local rank as in 0:1,1:2",
			flag, value)
	}
	if len(value) == 1 {
		return streamChoice{all: streams(value[0] - '0')}, nil
	}
	choice.byRank = map[int]streams{}
	for item := range strings.SplitSeq(value, ",") {
		rank, which, _ := strings.Cut(item, ":")
		number, _ := strconv.Atoi(rank) // the pattern has checked it
		choice.byRank[number] = streams(which[0] - '0')
	}
	return choice, nil
}

// outputOptions says where the workers' output goes.
type outputOptions struct {
	redirects, tee streamChoice
	// shown lists the local ranks that may print. It is nil for all.
	shown []int
	// needles holds, for each stream, the texts whose lines are copied.
	needles map[streams][]string
	// prefix is the template of what comes before a teed line.
	prefix string
}

func (p *Plan) readOutput() (err error) {
	g, o := p.given, &p.output
	if o.redirects, err = parseStreamChoice(g, "redirects"); err != nil {
		return err
	}
	if o.tee, err = parseStreamChoice(g, "tee"); err != nil {
		return err
	}
	if filter := g.text("local-ranks-filter"); filter != "" {
		for item := range strings.SplitSeq(filter, ",") {
			rank, err := strconv.Atoi(strings.TrimSpace(item))
			if err != nil {
				return fmt.Errorf("bad --local-ranks-filter %q: list local ranks, as in 0,1,2", filter)
			}
			o.shown = append(o.shown, rank)
		}
	}
	o.needles = map[streams][]string{}
	for _, stream := range []streams{stdout, stderr} {
		// Two commas stand for one within a text.
		if list := g.text("duplicate-" + stream.name() + "-filters"); list != "" {
			for needle := range strings.SplitSeq(strings.ReplaceAll(list, ",,", "\x00"), ",") {
				o.needles[stream] = append(o.needles[stream], strings.ReplaceAll(needle, "\x00", ","))
			}
		}
	}
	o.prefix = g.getenv("TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE")
	if o.prefix == "" {
		o.prefix = "[${role_name}${local_rank}]:"
	}
	return nil
}

// Starter starts the commands of one node as torchrun would, and keeps torchrun's files:
//
//	DIR/RUNID_RANDOM/attempt_RESTARTS/LOCALRANK/stdout.log, stderr.log, error.json
type Starter struct {
	plan    *Plan
	output  outputOptions
	console *console.Console
	// folder is DIR/RUNID_RANDOM, or "" if no files are kept.
	folder string
	// warnOfLoss tells of the first write that a file has refused.
	warnOfLoss func(error)
}

// NewStarter makes the folder for the files, if any are wanted. Without a dir that is a temporary one. With os.DevNull all
// output is printed as it is, whatever the flags say.
func (p *Plan) NewStarter(dir string, out *console.Console, log logrus.FieldLogger) (s *Starter, err error) {
	var once sync.Once
	s = &Starter{plan: p, output: p.output, console: out, warnOfLoss: func(err error) {
		once.Do(func() { log.Warnf("losing redirected output: %v", err) })
	}}
	switch {
	case dir == os.DevNull:
		s.output = outputOptions{}
		return s, nil
	case dir == "" && p.output.redirects.isEmpty() && p.output.tee.isEmpty():
		return s, nil
	case dir == "":
		dir, err = os.MkdirTemp("", "torchelastic_")
		log.Infof("the workers' files are in %s; choose another place with --log-dir", dir)
	default:
		if dir, err = filepath.Abs(dir); err == nil {
			err = os.MkdirAll(dir, 0o777) //nolint:gosec // the umask decides, and the folder within is private
		}
	}
	if err == nil {
		s.folder, err = os.MkdirTemp(dir, strings.ReplaceAll(p.runID, string(filepath.Separator), "-")+"_*")
	}
	if err != nil {
		return nil, fmt.Errorf("cannot keep logs: %w; choose another --log-dir", err)
	}
	return s, nil
}

// Adapt is for wrapper.GroupConfig.
func (s *Starter) Adapt(launch *wrapper.Launch) error {
	variable := func(name string) string {
		value, _ := procrun.LookupEnv(launch.Env, name)
		return value
	}
	localRank, _ := strconv.Atoi(variable("LOCAL_RANK")) // the wrapper has set it
	macros := map[string]string{"role_name": s.plan.role, "rank": variable("RANK"), "local_rank": strconv.Itoa(localRank)}
	place := workerPlace{localRank: localRank, prefix: substitute(s.output.prefix, macros)}
	if s.folder != "" {
		place.folder = filepath.Join(s.folder, "attempt_"+variable("TORCHELASTIC_RESTART_COUNT"), strconv.Itoa(localRank))
		errorFile := filepath.Join(place.folder, "error.json")
		// A restart that is free comes back to the same folder. A disk that is full costs the files, and not the job.
		if err := errors.Join(os.MkdirAll(place.folder, 0o777), setAside(errorFile)); err != nil { //nolint:gosec // as above
			s.warnOfLoss(err)
		} else {
			launch.ErrorFile = errorFile
		}
	}
	plainOut, plainErr := s.console.Plain()
	linesOut, linesErr := s.console.Streams(place.prefix)
	launch.Stdout = s.route(place, stdout, plainOut, linesOut)
	launch.Stderr = s.route(place, stderr, plainErr, linesErr)
	return s.plan.adapt(launch, localRank)
}

// setAside renames a file, if it is there.
func setAside(path string) error {
	if err := os.Rename(path, path+".1"); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// workerPlace is what the output of one command depends on.
type workerPlace struct {
	localRank      int
	folder, prefix string
}

// route returns the writer for one stream, given the console's writers without and with a prefix.
func (s *Starter) route(place workerPlace, stream streams, plain, prefixed io.Writer) io.Writer {
	o := s.output
	teed := o.tee.has(place.localRank, stream)
	shown := o.shown == nil || slices.Contains(o.shown, place.localRank)
	var all fanOut
	switch {
	case teed || o.redirects.has(place.localRank, stream):
		all = append(all, s.newFile(filepath.Join(place.folder, stream.name()+".log")))
	case shown:
		all = append(all, plain)
	}
	if teed && shown {
		all = append(all, prefixed)
	}
	if needles := o.needles[stream]; len(needles) > 0 && place.folder != "" {
		copies := s.newFile(filepath.Join(filepath.Dir(place.folder), "filtered_"+stream.name()+".log"))
		if teed && shown {
			all = append(all, &lineFilter{needles: needles, prefix: place.prefix, to: copies})
		}
	}
	return all
}

// flusher is a writer that the wrapper tells when a command's output has ended.
type flusher interface{ Flush() }

// fanOut writes to several writers, each of which reports its own failures.
type fanOut []io.Writer

func (f fanOut) Write(chunk []byte) (int, error) {
	for _, w := range f {
		_, _ = w.Write(chunk)
	}
	return len(chunk), nil
}

func (f fanOut) Flush() {
	for _, w := range f {
		if flushing, ok := w.(flusher); ok {
			flushing.Flush()
		}
	}
}

// logFile adds to a file, which is open only from a write until the next Flush.
type logFile struct {
	path string
	warn func(error)
	file *os.File
}

// newFile makes the file at once, since torchrun has it also for a command that prints nothing.
func (s *Starter) newFile(path string) *logFile {
	f := &logFile{path: path, warn: s.warnOfLoss}
	_, _ = f.Write(nil)
	f.Flush()
	return f
}

func (f *logFile) Write(chunk []byte) (n int, err error) {
	if f.file == nil {
		f.file, err = os.OpenFile(f.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666) //nolint:gosec // its folder is private
	}
	if err == nil {
		n, err = f.file.Write(chunk)
	}
	if err != nil {
		f.warn(err)
	}
	return n, err
}

func (f *logFile) Flush() {
	if f.file == nil {
		return
	}
	if err := f.file.Close(); err != nil {
		f.warn(err)
	}
	f.file = nil
}

// lineFilter copies the lines that hold one of some texts, each after a prefix.
type lineFilter struct {
	needles []string
	prefix  string
	to      *logFile
	partial []byte
}

func (f *lineFilter) Write(chunk []byte) (int, error) {
	for piece := range bytes.Lines(chunk) {
		f.partial = append(f.partial, piece...)
		if bytes.HasSuffix(piece, []byte("\n")) || len(f.partial) >= maxLineBytes {
			f.endLine()
		}
	}
	return len(chunk), nil
}

func (f *lineFilter) endLine() {
	line := strings.TrimSuffix(string(f.partial), "\n")
	f.partial = f.partial[:0]
	if slices.ContainsFunc(f.needles, func(needle string) bool { return strings.Contains(line, needle) }) {
		_, _ = f.to.Write([]byte(f.prefix + line + "\n")) // in one write, since all workers share the file
	}
}

func (f *lineFilter) Flush() {
	if len(f.partial) > 0 {
		f.endLine()
	}
	f.to.Flush()
}
