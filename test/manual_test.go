package test

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/internal/testkit/rig"
)

// The tests of this file run the commands of the manual, and follow its links. "The manual" in CONTRIBUTING.md says how a page
// marks its blocks.

// pagesOfTheManual returns the paths of the README and of all pages in docs.
func pagesOfTheManual() []string {
	return append(rig.Must(filepath.Glob("../docs/*.md")), "../README.md")
}

// fencedBlock matches a block of code. Its groups are the kind and the text of the comment above it, its language and its content.
var fencedBlock = regexp.MustCompile("(?ms)(?:^<!-- (file|not run): ([^\n]+) -->\n)?^```(\\w*)\n(.*?)^```$")

func TestTheCommandsOfTheManual(t *testing.T) {
	t.Parallel()
	for _, page := range pagesOfTheManual() {
		content := readFile(t, page)
		if !strings.Contains(content, "```console") && !strings.Contains(content, "```sh") {
			continue
		}
		t.Run(filepath.Base(page), func(t *testing.T) {
			r := newReader(t)
			for _, block := range fencedBlock.FindAllStringSubmatch(content, -1) {
				mark, name, language, text := block[1], block[2], block[3], block[4]
				switch {
				case mark == "file":
					r.save(name, text)
				case mark == "not run":
				case language == "sh":
					t.Fatalf("make this a console block, or say above it why it is not run:\n%s", text)
				case language == "console":
					for _, step := range strings.Split("\n"+text, "\n$ ")[1:] {
						r.follow(step)
					}
				}
			}
		})
	}
}

// reader follows one page from top to bottom, in a folder of its own.
type reader struct {
	*cluster
	folder string
}

func newReader(t *testing.T) *reader {
	r := &reader{cluster: alone(t), folder: t.TempDir()}
	rig.OK(t, os.Symlink(rig.Must(filepath.Abs("../examples")), r.folder+"/examples"))
	// The examples take few and short steps, and the agents suit any machine.
	r.env = append(r.env, "STEPS=6", "PAUSE=0.02", "USER=lab1", "MUSTER_CGROUPS=false", "MUSTER_MIN_FREE_DISK=0",
		"XDG_STATE_HOME="+t.TempDir())
	return r
}

// save writes a file that the page shows.
func (r *reader) save(name, content string) {
	rig.OK(r, os.Rename(writeFile(r, name, content), filepath.Join(r.folder, name)))
}

var (
	// commandOfStep matches the first line of a step, with the lines that a backslash continues it on.
	commandOfStep = regexp.MustCompile(`^(?:.*\\\n)*.*`)
	inBackground  = regexp.MustCompile(` &(\s+#.*)?$`)
	statedExit    = regexp.MustCompile(`# exits with (\d+)`)
	// observes matches the commands that change nothing, and so can be repeated until the cluster has caught up.
	observes = regexp.MustCompile(`^muster (status|why|stacks|nodes|jobs|usage|events|results|logs|doctor) `)
)

// follow runs the command of a step, and requires the exit code and the lines that the page shows after it.
func (r *reader) follow(step string) {
	command := commandOfStep.FindString(step)
	shown := step[len(command):]
	if inBackground.MatchString(command) {
		r.startInBackground(inBackground.ReplaceAllString(command, ""))
		return
	}
	wantExit := 0
	if stated := statedExit.FindStringSubmatch(command); stated != nil {
		wantExit = rig.Must(strconv.Atoi(stated[1]))
	}
	for deadline := time.Now().Add(rig.Patience); ; time.Sleep(250 * time.Millisecond) {
		p := r.start(command)
		exit := p.Exit()
		printed := p.Out.String() + "\n" + p.Err.String()
		missing := firstMissingLine(shown, printed)
		if exit == wantExit && missing == "" {
			return
		}
		if !observes.MatchString(command+" ") || time.Now().After(deadline) {
			r.Fatalf("$ %s\nexited with %d, want %d; missing line: %s; it printed:\n%s",
				command, exit, wantExit, cmp.Or(missing, "none"), printed)
		}
	}
}

// startInBackground starts a command that ends with the test. For muster zk it starts that server on a free port, since the
// default port may be taken.
func (r *reader) startInBackground(command string) {
	if command == "muster zk" {
		r.env = append(r.env, "MUSTER_ZK="+rig.NewServer(r, rig.Embedded).Addr)
		return
	}
	r.start("exec " + command)
}

// start runs a line for sh. One that needs Python gets that of PyTorch.
func (r *reader) start(command string) *rig.Process {
	if strings.Contains(command, "examples/gloo/") || strings.Contains(command, "python -c") {
		command = fmt.Sprintf("PATH='%s':$PATH; %s", filepath.Dir(rig.Tool(r, "pytorch", "python")), command)
	}
	return r.inFolder(r.folder, command)
}

// varying matches what differs from run to run: event numbers, dates, times, IDs, ports and measured figures.
var varying = regexp.MustCompile(strings.Join([]string{
	`^ *\d+  \d{4}-\d\d-\d\d [\d:.]+`,
	`"(seq|pid)":\d+`,
	`\d{4}-\d\d-\d\d[T ]\d\d:\d\d:[\d.]+Z?`,
	`\d\d:\d\d:[\d.]+`,
	`127\.0\.0\.1:\d+`,
	`\b[0-9a-f]{6,}\b`,
	`\b(\d+m)?\d+(\.\d+)?(%|m?s\b|µs| [KMG]iB)`,
	`\b\d+\.\d+\b`,
}, "|"))

// steady returns a line without what varies, and with one blank between its words.
func steady(line string) string {
	return strings.Join(strings.Fields(varying.ReplaceAllString(line, "#")), " ")
}

// firstMissingLine returns a shown line that was not printed, or "". The order does not count, since workers and streams race. In a
// shown line, … stands for any text and n1 for any host.
func firstMissingLine(shown, printed string) string {
	var lines []string
	for line := range strings.Lines(printed) {
		lines = append(lines, steady(line))
	}
	wildcards := strings.NewReplacer("…", ".*", "n1", `\S+`)
	for line := range strings.Lines(shown) {
		pattern := regexp.MustCompile("^" + wildcards.Replace(regexp.QuoteMeta(steady(line))) + "$")
		if steady(line) != "" && !slices.ContainsFunc(lines, pattern.MatchString) {
			return strings.TrimSpace(line)
		}
	}
	return ""
}

func TestTheLinksOfTheManual(t *testing.T) {
	t.Parallel()
	links := regexp.MustCompile(`\]\(([^)#:]*)(?:#([^)]*))?\)`)
	for _, page := range append(pagesOfTheManual(), "../CONTRIBUTING.md") {
		for _, link := range links.FindAllStringSubmatch(fencedBlock.ReplaceAllString(readFile(t, page), ""), -1) {
			target := filepath.Join(filepath.Dir(page), cmp.Or(link[1], filepath.Base(page)))
			if !exists(target) || link[2] != "" && !slices.Contains(anchorsOf(readFile(t, target)), link[2]) {
				t.Errorf("%s has the broken link %s", page, link[0])
			}
		}
	}
	readme := readFile(t, "../README.md")
	for _, page := range rig.Must(filepath.Glob("../docs/*.md")) {
		if !strings.Contains(readme, "(docs/"+filepath.Base(page)+")") {
			t.Errorf("the README's index lacks %s", page)
		}
	}
}

// anchorsOf returns the names by which links reach the headings of a page.
func anchorsOf(page string) (anchors []string) {
	punctuation := regexp.MustCompile(`[^\w -]`)
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)$`).FindAllStringSubmatch(fencedBlock.ReplaceAllString(page, ""), -1) {
		anchors = append(anchors, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
	}
	return anchors
}
