package preload

import (
	"strings"
	"testing"
)

func TestTheInterpreterEndsWhereItsProgramBegins(t *testing.T) {
	for line, want := range map[string]string{
		"python train.py -E":                          "python",
		"python -u -m train -I":                       "python -u",
		"python -umSite":                              "python -u",
		"python -cImport":                             "python",
		"python -X utf8 -WError -uW ignore train.py":  "python -X utf8 -WError -uW ignore",
		"python --check-hash-based-pycs never -- -x.": "python --check-hash-based-pycs never",
		"python -uI train.py":                         "python -I leaves no way",
		"python -S train.py":                          "python -S leaves no way",
		"python -u":                                   errNoProgram.Error(),
		"python -X":                                   errNoProgram.Error(),
		"python - train.py":                           errNoProgram.Error(),
	} {
		got, err := withoutProgram(strings.Fields(line))
		if err != nil && !strings.HasPrefix(err.Error(), want) || err == nil && strings.Join(got, " ") != want {
			t.Errorf("%s gives %q and %v; want %s", line, got, err, want)
		}
	}
}

func TestAScriptNamesItsInterpreterInItsFirstLine(t *testing.T) {
	for line, want := range map[string]string{
		"#!/usr/bin/env python3":          "python3",
		"#! /opt/bin/python3.13t -u":      "/opt/bin/python3.13t -u",
		"#!/usr/bin/env -S python -u -OO": "python -u -OO",
		"#!/usr/bin/python3 -I":           "",
		"#!/usr/bin/env -S":               "",
		"#!/bin/sh":                       "",
		"python":                          "",
		"":                                "",
	} {
		got, err := interpreterOfScript("train", line)
		if strings.Join(got, " ") != want || (err == nil) != (want != "") {
			t.Errorf("%q gives %q and %v; want %q", line, got, err, want)
		}
	}
}
