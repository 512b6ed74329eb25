package cmdline

import (
	"regexp"
	"slices"

	"github.com/muster/muster/internal/model/sheet"
)

// reservedVariables matches those that say which code a process loads, or where it connects, and Muster's own. The
// header of a sheet is data, and must not set them.
const reservedVariables = `^(HOME|USER|LOGNAME|SHELL|PWD|OLDPWD|IFS|ENV|TMPDIR|LANG|TERM|PS[0-4]|PROMPT_COMMAND|ZDOTDIR|EDITOR|PAGER|_)$|` +
	`^(MUSTER_|LD_|DYLD_|GLIBC_|LC_|BASH|PYTHON|PERL|RUBY|NODE_|JAVA_|_JAVA|JDK_|R_|GIT_|SSH_|SSL_|XDG_|npm_config_)|` +
	`(PATH|OPTS|_OPTIONS|_PROXY|_proxy)$`

// variablesOf returns the names of each column's variables: its key, and its name as it is written if that differs.
func variablesOf(columns []string) [][]string {
	if len(columns) == 0 {
		return nil
	}
	valid, reserved := regexp.MustCompile(`^[a-zA-Z_]\w*$`), regexp.MustCompile(reservedVariables)
	variables := make([][]string, len(columns))
	for i, column := range columns {
		names := slices.Compact([]string{sheet.Key(column), column})
		variables[i] = slices.DeleteFunc(names, func(name string) bool { return !valid.MatchString(name) || reserved.MatchString(name) })
	}
	return variables
}

// Env returns the cells of a task's row as variables.
func (c *Command) Env(input string) (env []string) {
	if len(c.columns) == 0 {
		return nil
	}
	cells := sheet.Cells(c.columns, input)
	for i, cell := range cells[:min(len(cells), len(c.variables))] {
		for _, name := range c.variables[i] {
			env = append(env, name+"="+cell)
		}
	}
	return env
}
