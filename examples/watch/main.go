// This program prints how a job stands, and then everything that happens to it.
//
//	go run ./examples/watch demo
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/muster/muster/job"
	"github.com/muster/muster/zkstate"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: watch JOB")
	}
	if err := watch(context.Background(), os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func watch(ctx context.Context, id string) error {
	client, err := zkstate.Dial(ctx, zkstate.Config{}) // MUSTER_ZK, or 127.0.0.1:2181
	if err != nil {
		return err
	}
	defer client.Close()

	snapshot, err := client.Snapshot(ctx, id)
	if err != nil {
		return err
	}
	fmt.Printf("job %s is %s with %d workers\n", id, snapshot.State, snapshot.Size)

	// Starting at the snapshot's number leaves neither a gap nor an overlap.
	for event, err := range client.Events(ctx, id, job.EventQuery{After: &snapshot.Seq, UID: snapshot.UID, Follow: true}) {
		if err != nil {
			return err
		}
		fmt.Printf("%d %q\n", event.Seq, event)
	}
	return nil
}
