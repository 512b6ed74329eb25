package config

import (
	"fmt"
	"os"
	"strings"
)

// startsAtHome reports whether a path is ~, or starts with ~/.
func startsAtHome(path string) bool { return path == "~" || strings.HasPrefix(path, "~/") }

// expandHome replaces a leading ~ by the user's home folder. No shell does that in a file, in quotes or after --flag=.
func expandHome(path string) (string, error) {
	if !startsAtHome(path) {
		return path, nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("cannot expand ~, as %w; write the path out", err)
	}
	return home + path[1:], nil
}
