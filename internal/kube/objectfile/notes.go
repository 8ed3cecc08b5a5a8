package objectfile

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"berth.dev/berth/internal/text"
)

// maxNotes keeps the notes from burying the answer.
const maxNotes = 8

// Note tells of something that was left out or changed. Repeats are folded into the first, and a note that sums up
// several files has no position.
type Note struct {
	Position Position
	Text     string
	Count    int
}

func (n Note) String() string {
	line := n.Text
	if n.Position.File != "" {
		line = fmt.Sprintf("%s: %s", n.Position, line)
	}
	if n.Count > 1 {
		line += fmt.Sprintf(" (%d times)", n.Count)
	}
	return line
}

// notes gathers the notes of all files.
type notes struct {
	list   []Note
	byText map[string]int
	// otherFiles were found in a directory, and hold no Kubernetes object.
	otherFiles []string
	// customKinds has the kind of each custom resource that was skipped.
	customKinds []string
}

func (n *notes) add(position Position, text string) {
	if _, ok := n.byText[text]; !ok {
		n.byText[text] = len(n.list)
		n.list = append(n.list, Note{Position: position, Text: text})
	}
	n.list[n.byText[text]].Count++
}

func (n *notes) summary() []Note {
	all := slices.Clone(n.list)
	if more := len(all) - maxNotes; more > 1 {
		all = append(all[:maxNotes], Note{Position: all[maxNotes].Position, Text: fmt.Sprintf("%d more notes from here on are not shown", more)})
	}
	if len(n.customKinds) > 0 {
		all = append(all, Note{Text: fmt.Sprintf("skipped %s of unknown kind: %s",
			text.Count(len(n.customKinds), "object"), text.List(sets.List(sets.New(n.customKinds...))))})
	}
	if len(n.otherFiles) > 0 {
		all = append(all, Note{Text: fmt.Sprintf("skipped %s with no Kubernetes object: %s", text.Count(len(n.otherFiles), "file"), text.List(n.otherFiles))})
	}
	return all
}
