package main

import (
	"os"
	"slices"
	"strings"

	"github.com/muster/muster/internal/config"
	"github.com/muster/muster/internal/runner/wrapsock"
)

// source is the kind of place that a setting's value has come from. It is the first word of a config.Origin's Source.
type source string

const (
	fromFlag        source = "flag"
	fromEnvironment source = "environment"
	fromFile        source = "file"
	fromDefault     source = "default"
)

// origin returns how a setting was resolved, or the zero Origin if the verb does not have it.
func (a *app) origin(setting string) config.Origin {
	at := slices.IndexFunc(a.settings.Origins, func(o config.Origin) bool { return o.Name == setting })
	if at < 0 {
		return config.Origin{}
	}
	return a.settings.Origins[at]
}

func (a *app) sourceOf(setting string) source {
	word, _, _ := strings.Cut(a.origin(setting).Source, " ")
	return source(word)
}

// namesOuterJob reports whether a setting comes from the environment that a wrapper gives its command. It then
// describes the job that this process is part of, and not one that it is to start.
func (a *app) namesOuterJob(setting string) bool {
	return os.Getenv(wrapsock.KeyVariable) != "" && a.sourceOf(setting) == fromEnvironment
}
