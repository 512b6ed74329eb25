package conf

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"

	"github.com/muster/muster/internal/config"
	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/job"
)

func parsed(t *testing.T, args ...string) *pflag.FlagSet {
	flags := pflag.NewFlagSet("test", pflag.ContinueOnError)
	Define(flags)
	rig.OK(t, flags.Parse(args))
	return flags
}

func TestAProgramGetsTheSettingsOfAFileAndItsFlags(t *testing.T) {
	s := rig.Must(Load(parsed(t, "--config=muster.yaml", "--grace=3s", "--max-jobs=7")))
	if s.Job != "train" || s.Spec.Workers != 8 || s.Spec.Grace != 3*time.Second || s.Cluster.MaxJobs != 7 {
		t.Errorf("%+v", s)
	}
	if s, err := Load(parsed(t, "--grace=3")); s != nil || !errors.Is(err, job.ErrInvalid) {
		t.Errorf("a duration without a unit gave %v, %v", s, err)
	}
}

func TestAFileOfSeveralJobsIsRefusedRatherThanReadInPart(t *testing.T) {
	file := filepath.Join(t.TempDir(), "jobs.yaml")
	rig.OK(t, os.WriteFile(file, []byte("jobs:\n  a: {workers: 1}\n  b: {workers: 2}\n"), 0o600))
	if _, err := LoadJob(parsed(t), file); !errors.Is(err, job.ErrInvalid) || !strings.Contains(err.Error(), "give each job a file") {
		t.Error(err)
	}
}

func TestAProgramKeepsItsOwnFlagsThatLaterSettingsAreNamedLike(t *testing.T) {
	t.Setenv("MUSTER_MEMORY", "lots")
	flags := pflag.NewFlagSet("test", pflag.ContinueOnError)
	for _, name := range []string{"output", "unit", "memory", "cpus"} {
		flags.String(name, "own", "")
	}
	Define(flags)
	Define(flags, "gpus")
	rig.OK(t, flags.Parse([]string{"--unit=ms", "--cpus=4", "--gpus=2", "--job=train"}))
	s := rig.Must(Load(flags))
	if s.Job != "train" || s.Spec.Unit != "" || s.Cluster.Submission.Resources != (job.Resources{GPUs: 2}) {
		t.Errorf("%+v", s)
	}
}

func TestTheStateIsThatOfATask(t *testing.T) {
	for value, valid := range map[string]bool{"waiting": true, "Failed": true, "queued": false, "failed,completed": false} {
		if _, err := Load(parsed(t, "--state", value)); errors.Is(err, job.ErrInvalid) == valid {
			t.Errorf("%s gives %v", value, err)
		}
	}
}

// fill gives each field that can be set a value other than zero.
func fill(v reflect.Value) {
	switch {
	case !v.CanSet():
	case v.CanInt():
		v.SetInt(1)
	case v.Kind() == reflect.Bool:
		v.SetBool(true)
	case v.Kind() == reflect.String:
		v.SetString("x")
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
	case v.Kind() == reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
	case v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
	case v.Kind() == reflect.Struct:
		for _, field := range v.Fields() {
			fill(field)
		}
	}
}

func TestEveryFieldIsPassedOn(t *testing.T) {
	all := &config.Settings{}
	fill(reflect.ValueOf(all).Elem())
	s := public(all)
	for _, part := range []any{*s, s.Cluster} {
		for field, value := range reflect.ValueOf(part).Fields() {
			if value.IsZero() {
				t.Errorf("%s is left out", field.Name)
			}
		}
	}
}
