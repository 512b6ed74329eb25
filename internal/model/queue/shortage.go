package queue

import (
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/internal/base/text"
)

// nameOf names a kind of resource.
func nameOf(kind int) string {
	return [kinds]string{slots: "slots", cpus: "CPUs", memory: "memory", gpus: "GPUs"}[kind]
}

// phrase words some of one kind of resource.
func phrase(kind int, count int64) string {
	if kind == memory {
		return text.Size(count) + " of memory"
	}
	return text.Count(count, strings.TrimSuffix(nameOf(kind), "s"))
}

// describeNeeds words all that a job needs to start.
func describeNeeds(e *entry) string {
	var parts []string
	for kind, count := range amountOf(0, e.Ticket.GetNeeds()) {
		if count > 0 {
			parts = append(parts, phrase(kind, count))
		}
	}
	need := text.Count(e.least(), "slot")
	switch {
	case len(parts) == 0:
		return need
	case e.least() == 1:
		return need + " with " + strings.Join(parts, " and ")
	}
	return need + " with " + strings.Join(parts, " and ") + " each"
}

// shortOf names the kinds of resource that keep a job from fitting into what its nodes have. If each kind would do by
// itself, it is their combination that no node has.
func shortOf(e *entry, nodes []*Node, has func(*Node) amount) string {
	var short []string
	for kind := range kinds {
		workers := 0
		for _, n := range nodes {
			var alone amount
			alone[kind] = n.each(e.Ticket)[kind]
			workers += has(n).holds(alone)
		}
		if workers < e.least() {
			short = append(short, nameOf(kind))
		}
		if kind == slots && len(short) > 0 && e.Ticket.GetNeeds() == nil {
			break // its share of the devices comes with its slots
		}
	}
	if len(short) == 0 {
		return "that combination on one node"
	}
	return strings.Join(short, " and ")
}

// whyNeedsTooMuch is for a job with a request for which its nodes, even those out of service, are too small.
func whyNeedsTooMuch(e *entry, suited []*Node) string {
	offering := only(suited, func(n *Node) bool { return n.Record.GetOffers() != nil })
	if len(offering) == 0 {
		return "it asks for CPUs, memory or GPUs, and the agents of its nodes are too old to offer any; upgrade them"
	}
	for kind, need := range amountOf(0, e.Ticket.GetNeeds()) {
		largest := slices.MaxFunc(offering, func(a, b *Node) int { return int(a.total()[kind] - b.total()[kind]) })
		if most := largest.total()[kind]; most < need {
			return fmt.Sprintf("no node has enough %s: a worker needs %s, and the largest has %s",
				nameOf(kind), phrase(kind, need), phrase(kind, most))
		}
	}
	return fmt.Sprintf("it is larger than the cluster: it needs %s, and its nodes could hold %d, for lack of %s",
		describeNeeds(e), capacity(e, offering), shortOf(e, offering, (*Node).total))
}
