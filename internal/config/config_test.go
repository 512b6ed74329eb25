package config

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/spf13/pflag"
	"golang.org/x/text/encoding/unicode"

	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/job"
)

const samples = "../../conf/"

func loadArgs(t *testing.T, args ...string) (*Settings, error) {
	flags := pflag.NewFlagSet("test", pflag.ContinueOnError)
	Define(flags)
	rig.OK(t, flags.Parse(args))
	return Load(flags)
}

func save(t *testing.T, name, content string) string {
	file := filepath.Join(t.TempDir(), name)
	rig.OK(t, os.WriteFile(file, []byte(content), 0o600))
	return file
}

func TestSamplesReadTheSameHoweverTheyAreSaved(t *testing.T) {
	want := rig.Must(loadArgs(t, "--zk=zk1:2181,zk2:2181,zk3:2181", "--job=train", "-n8", "--on-failure=restart-all", "--max-restarts=10",
		"--join-timeout=10m", "--grace=30s", "--log-format=json", "--metadata=rack=r1"))
	utf16 := func(order unicode.Endianness, bom unicode.BOMPolicy) func(string) string {
		return func(s string) string { return rig.Must(unicode.UTF16(order, bom).NewEncoder().String(s)) }
	}
	for variant, alter := range map[string]func(string) string{
		"clean":           func(s string) string { return s },
		"BOM":             func(s string) string { return "\uFEFF" + s },
		"CRLF":            strings.NewReplacer("\n", "\r\n").Replace,
		"CR":              strings.NewReplacer("\n", "\r").Replace,
		"blanks":          strings.NewReplacer("\n", "  \n\n").Replace,
		"UTF-16LE":        utf16(unicode.LittleEndian, unicode.UseBOM),
		"UTF-16BE":        utf16(unicode.BigEndian, unicode.UseBOM),
		"UTF-16 unmarked": utf16(unicode.LittleEndian, unicode.IgnoreBOM),
		"spelling": strings.NewReplacer(
			"on-failure", "ON_FAILURE", "restart-all", "Restart_All", "max-restarts", "maxRestarts",
			"workers", "Workers", "10m", "10 m",
		).Replace,
	} {
		for _, sample := range []string{"muster.yaml", "muster.toml", "muster.json"} {
			got, err := loadArgs(t, "--config", save(t, strings.ToUpper(sample), alter(string(rig.Must(os.ReadFile(samples+sample))))))
			if err != nil {
				t.Errorf("%s, %s: %v", sample, variant, err)
			} else if diff := cmp.Diff(want, got,
				cmpopts.IgnoreUnexported(Settings{}), cmpopts.IgnoreFields(Settings{}, "Origins")); diff != "" {
				t.Errorf("%s, %s:\n%s", sample, variant, diff)
			}
		}
	}
}

func TestAFlagBeatsTheEnvironmentBeatsTheFile(t *testing.T) {
	file := save(t, "a.yaml",
		"job: 007\nworkers: 010\nmax-restarts: 1\ngrace: 1s\nzk:\n  root: /r\n  auth-file: secret\nfast-detection: off\n")
	rig.OK(t, os.WriteFile(filepath.Join(filepath.Dir(file), "secret"), []byte("\uFEFF ada:hunter2 \r\n\r\n"), 0o600))
	t.Setenv("MUSTER_CONFIG", file)
	t.Setenv("MUSTER_MAX_RESTARTS", "2")
	t.Setenv("MUSTER_GRACE", "2s")
	t.Setenv("MUSTER_TOKEN", "0123456789abcdef")
	s := rig.Must(loadArgs(t, "--grace=3s"))
	if diff := cmp.Diff(
		[]any{"007", job.Spec{Workers: 10, MaxRestarts: new(2), Grace: 3 * time.Second}, "/r", "ada:hunter2", false, (*int)(nil)},
		[]any{s.Job, s.Spec, s.ZooKeeper.Root, s.ZooKeeper.Auth, s.FastDetection, s.ID},
	); diff != "" {
		t.Fatal(diff)
	}
	origins := map[string]string{}
	for _, origin := range s.Origins {
		origins[origin.Name] = origin.Value + " from " + origin.Source
	}
	for name, want := range map[string]string{
		"grace":        "3s from flag --grace",
		"max-restarts": "2 from environment MUSTER_MAX_RESTARTS",
		"job":          "007 from file " + file + ", line 1",
		"join-timeout": "10m0s from default", "token": "(hidden) from environment MUSTER_TOKEN",
	} {
		if origins[name] != want {
			t.Errorf("%s is %q, want %q", name, origins[name], want)
		}
	}
	if auth := rig.Must(loadArgs(t, "--zk-auth=bob:x")).ZooKeeper.Auth; auth != "bob:x" {
		t.Errorf("the file's secret beat the flag: %s", auth)
	}
}

func TestBadFilesNameTheCause(t *testing.T) {
	for _, c := range []struct{ name, content, says string }{
		{"a.yaml", "sesion_timeout: 1s", `unknown setting "sesion_timeout"; did you mean session-timeout?`},
		{"a.yaml", "zk:\n  rot: /x", "did you mean zk-root?"},
		{"a.yaml", "waits-until: x", `unknown setting "waits-until"; the keys are the names of the flags`},
		{"a.yaml", "nodes: 2", `unknown setting "nodes"; the keys are`},
		{"a.yaml", "restarts: 2", "did you mean max-restarts?"},
		{"a.yaml", "grace: 30", "30 has no unit; write it like 30s"},
		{"a.toml", "grace = 30", "30 has no unit"},
		{"a.json", `{"grace": 1.5}`, "1.5 has no unit"},
		{"a.yaml", "grace: -1s", "negative"},
		{"a.yaml", "workers: 2\nWorkers: 3", "given twice"},
		{"a.yaml", "workers: 2\nworkers: 3", "already defined"},
		{"a.json", `{"workers": 2, "workers": 3}`, "given twice"},
		{"a.yaml", "workers: [1, 2]", "not a list"},
		{"a.yaml", "workers: 1,000", "not a whole number"},
		{"a.yaml", "workers: 2\n---\nworkers: 3", "more than one"},
		{"a.yaml", "workers = 2", `"name: value"`},
		{"a.yaml", "a: &a\n  b: *a", "alias"},
		{"a.conf", "workers = 2", "read as YAML"},
		{"a.toml", "job = 'x'\nworkers: 2", "line 2"},
		{"a.json", "{\n\"workers\": 2,\n}", "line 3"},
		{"a.json", "{\"workers\": 2 // two\n}", "JSON has no comments"},
		{"a.yaml", "job: x\nexec: echo loss: 3", `put a value that holds ": " in quotes`},
		{"a.yaml", "metadata:\n  - rack: 1", "leave the dashes out"},
		{"a.yaml", "type: [a, {}]", "put {} and the like in quotes"},
		{"a.json", "[]", "one JSON object"},
		{"a.toml", "job = 1.10", "put it in quotes"},
		{"a.yaml", "job:\u00a0x\nworkers: 2", "line 1 has a non-breaking space"},
		{"a.yaml", "metadata:\n\ta: b", "line 2 is indented with a tab"},
		{"a.yaml", "```yaml\nworkers: 2\n```", "line 1 is a Markdown fence"},
		{"a.yaml", "job: caf\xe9", "save it as UTF-8"},
		{"a.yaml", "zk-auth: a:b\nzk-auth-file: x", "keep one"},
		{"a.yaml", "fast-detection: maybe", "neither true nor false"},
		{"a.yaml", strings.Repeat("#", maxFileBytes+1), "limit"},
	} {
		_, err := loadArgs(t, "--config", save(t, c.name, c.content))
		if !errors.Is(err, job.ErrInvalid) || !strings.Contains(err.Error(), c.says) {
			t.Errorf("%.40q gives %v; want %q", c.content, err, c.says)
		}
	}
}

func TestTheReferenceListsEverySetting(t *testing.T) {
	reference := string(rig.Must(os.ReadFile("../../docs/flags.md")))
	for _, s := range knownSettings() {
		if !strings.Contains(reference, "`--"+s.name+"`") {
			t.Errorf("docs/flags.md lacks --%s; give it to a verb, and run make reference", s.name)
		}
	}
}

func FuzzFile(f *testing.F) {
	for _, sample := range []string{"muster.yaml", "muster.toml", "muster.json"} {
		f.Add(filepath.Ext(sample), rig.Must(os.ReadFile(samples+sample)))
	}
	f.Fuzz(func(t *testing.T, extension string, content []byte) {
		parsed, err := parseFile("fuzz"+extension, content, knownSettings())
		if err != nil {
			return
		}
		known := 0
		for _, s := range knownSettings() {
			if value, given := parsed.values[s.name]; given {
				known++
				if s.kind != path {
					_ = s.apply(value.(string))
				}
			}
		}
		if known != len(parsed.values) {
			t.Fatalf("accepted unknown settings: %v", parsed.values)
		}
	})
}

func TestAValueThatIsOverriddenGetsAWarning(t *testing.T) {
	for line, want := range map[string][]string{
		"-n1 -n2 --workers=3":                 {`--workers is given more than once; using "3", and ignoring "1", "2"`},
		"--state=completed --state=failed":    {`--state is given more than once; using "failed", and ignoring "completed"`},
		"--json --json=false":                 {`--json is given more than once; using "false", and ignoring "true"`},
		"--zk-auth=a:b --zk-auth=a:c":         {"--zk-auth is given more than once; only the last counts"},
		"--env=A=1 --env=A=2":                 {`--env sets "A" more than once; only the last counts`},
		"--labels=a=1,b=1 --labels=b=2":       {`--labels sets "b" more than once; only the last counts`},
		"--env=A=x,k=1 --env=B=y,k=2 -n1 -n1": nil,
		"--tasks=a --tasks=b --zk=a --zk=b":   nil,
	} {
		if diff := cmp.Diff(want, rig.Must(loadArgs(t, strings.Fields(line)...)).Warnings); diff != "" {
			t.Errorf("%s:\n%s", line, diff)
		}
	}
}

func TestAJobWhoseNameTOMLSplitsAtADotIsToldToQuoteIt(t *testing.T) {
	flags := pflag.NewFlagSet("test", pflag.ContinueOnError)
	Define(flags)
	_, err := LoadJob(flags, save(t, "a.toml", "[jobs.lr0.1]\nworkers = 1"))
	if !errors.Is(err, job.ErrInvalid) || !strings.Contains(err.Error(), `[jobs."lr0.1"]`) {
		t.Error(err)
	}
}
