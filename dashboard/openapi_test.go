package dashboard

import (
	"encoding/json"
	"flag"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.yaml.in/yaml/v3"

	"github.com/muster/muster/internal/report/explain"
	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/job"
)

var strictOpenAPI = flag.String("strict-openapi", "", "write the OpenAPI file, with its required fields, to this path")

// schemaTypes holds the Go type behind each schema of static/openapi.yaml.
var schemaTypes = map[string]any{
	"Activity":    job.Activity{},
	"Barrier":     job.Barrier{},
	"Cluster":     job.Cluster{},
	"Dependency":  job.Dependency{},
	"Resources":   job.Resources{},
	"Event":       job.Event{},
	"Frame":       frame{},
	"Goodput":     job.Goodput{},
	"Group":       explain.Group{},
	"Health":      health{},
	"Incident":    explain.Incident{},
	"Labels":      explain.Labels{},
	"ListedJob":   listedJob{},
	"Outage":      job.Outage{},
	"ShownEvent":  shownEvent{},
	"WorkerMark":  workerMark{},
	"TaskPage":    job.TaskPage{},
	"Hook":        job.Hook{},
	"Leader":      job.Leader{},
	"Load":        job.Load{},
	"NamedTasks":  job.NamedTasks{},
	"Node":        job.Node{},
	"Placement":   job.Placement{},
	"Progress":    job.Progress{},
	"Report":      explain.Report{},
	"Role":        job.Role{},
	"SlowWorker":  job.SlowWorker{},
	"Snapshot":    job.Snapshot{},
	"StackGroup":  job.StackGroup{},
	"StackFrame":  job.Frame{},
	"Straggler":   job.Straggler{},
	"Summary":     job.Summary{},
	"KeptFrom":    job.KeptFrom{},
	"TaskResult":  job.TaskResult{},
	"TaskSummary": job.TaskSummary{},
	"Worker":      job.Worker{},
	"WorkerTasks": job.WorkerTasks{},
}

// jsonFields returns the sorted names of a struct's own JSON fields, and of those among them that are never left out.
func jsonFields(value any) (all, always []string) {
	for field := range reflect.TypeOf(value).Fields() {
		name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "" {
			continue
		}
		all = append(all, name)
		if options == "" {
			always = append(always, name)
		}
	}
	return slices.Sorted(slices.Values(all)), slices.Sorted(slices.Values(always))
}

func TestOpenAPIMatchesTheRoutesAndTypes(t *testing.T) {
	var spec struct {
		Paths      map[string]map[string]any
		Components struct {
			Schemas map[string]struct{ Properties map[string]any }
		}
	}
	rig.OK(t, yaml.Unmarshal(rig.Must(static.ReadFile("static/openapi.yaml")), &spec))
	var documented []string
	for path, operations := range spec.Paths {
		for method := range operations {
			if method != "parameters" {
				documented = append(documented, strings.ToUpper(method)+" "+path)
			}
		}
	}
	if diff := cmp.Diff(slices.Sorted(maps.Keys(new(api).routes(guard{}))), slices.Sorted(slices.Values(documented))); diff != "" {
		t.Errorf("(-served +documented):\n%s", diff)
	}
	for name, value := range schemaTypes {
		fields, _ := jsonFields(value)
		if diff := cmp.Diff(fields, slices.Sorted(maps.Keys(spec.Components.Schemas[name].Properties))); diff != "" {
			t.Errorf("%s (-served +documented):\n%s", name, diff)
		}
	}
	for name, schema := range spec.Components.Schemas {
		if _, known := schemaTypes[name]; !known && schema.Properties != nil {
			t.Errorf("the schema %s has no Go type in schemaTypes", name)
		}
	}
}

// TestWriteStrictOpenAPI is a step of make generate. The published file promises no field, so types made from it
// alone would have only optional ones. The page ships with its server, and may rely on what the JSON tags say.
func TestWriteStrictOpenAPI(t *testing.T) {
	if *strictOpenAPI == "" {
		t.Skip("needs -strict-openapi")
	}
	var spec map[string]any
	rig.OK(t, yaml.Unmarshal(rig.Must(static.ReadFile("static/openapi.yaml")), &spec))
	requireAll(spec)
	schemas := spec["components"].(map[string]any)["schemas"].(map[string]any)
	for name, value := range schemaTypes {
		_, always := jsonFields(value)
		schemas[name].(map[string]any)["required"] = append([]string{}, always...)
	}
	rig.OK(t, os.WriteFile(*strictOpenAPI, rig.Must(json.Marshal(spec)), 0o600))
}

// requireAll marks every property of every object as required. That is true of the objects that have no name.
func requireAll(node any) {
	object, _ := node.(map[string]any)
	for _, child := range object {
		requireAll(child)
	}
	if properties, ok := object["properties"].(map[string]any); ok {
		object["required"] = slices.Sorted(maps.Keys(properties))
	}
}
