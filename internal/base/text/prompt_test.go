package text

import "testing"

func TestADebuggersOtherPromptsCountOnlyAfterItsOwn(t *testing.T) {
	var prompts Prompts
	for step, c := range []struct {
		output string
		want   bool
	}{
		{"Loading... ", false}, {">>> ", false}, {"> train.py(8)\n(Pdb) ", true}, {"42\n", false},
		{"*pdb interact start*\n>>> ", true}, {"... ", true}, {"...   ", true}, {"Quit anyway? [y/n] ", true}, {"step 3", false},
	} {
		if got := prompts.Ends([]byte(c.output)); got != c.want {
			t.Errorf("step %d: %q is taken for a prompt: %t", step, c.output, got)
		}
	}
}
