// The part of wit/node.wit that this node uses, laid out by the component model's canonical ABI.
//
// A result of more than one number crosses as 32-bit words in memory. A variant is a word whose low byte is its
// case, then its payload; a string is an address and a length.

package main

import (
	"encoding/json"
	"errors"
	"unsafe"
)

//go:wasmimport osier:node/host@0.1.0 read
func hostRead(key string, result *[4]uint32)

//go:wasmimport osier:node/host@0.1.0 start
func hostStart(capability, request string) call

//go:wasmimport osier:node/host@0.1.0 wait
func hostWait(isSome bool, which call, result *[4]uint32)

// read decodes a state key into value, which it leaves alone while the key is unset.
func read(key string, value any) error {
	var result [4]uint32 // result<option<json>, string>
	hostRead(key, &result)
	if failed := byte(result[0]) == 1; failed {
		return errors.New(string(at(result[1], result[2])))
	}
	if unset := byte(result[1]) == 0; unset {
		return nil
	}
	return json.Unmarshal(at(result[2], result[3]), value)
}

// A call is an outside call that is under way.
type call uint32

func start(capability string, request any) (call, error) {
	text, err := json.Marshal(request)
	if err != nil {
		return 0, err
	}
	return hostStart(capability, string(text)), nil
}

func (c call) wait(reply any) error {
	var result [4]uint32 // tuple<call, result<json, string>>
	hostWait(true, c, &result)
	text := at(result[2], result[3])
	if failed := byte(result[1]) == 1; failed {
		return errors.New(string(text))
	}
	return json.Unmarshal(text, reply)
}

// The host reads these after `run` returns.
var (
	outcome     [3]uint32 // result<string, string>
	outcomeText []byte
)

//go:wasmexport run
func run(function string) *[3]uint32 {
	delta, err := node()
	if err == nil {
		outcomeText, err = json.Marshal(delta)
	}
	if err != nil {
		outcome[0], outcomeText = 1, []byte(err.Error())
	}
	outcome[1], outcome[2] = address(outcomeText), uint32(len(outcomeText))
	return &outcome
}

// sbrk takes whole pages from outside the garbage collector's heap.
//
//go:linkname sbrk runtime.sbrk
func sbrk(size uintptr) unsafe.Pointer

const pageSize = 1 << 16

// What is left of the last pages taken.
var spare []byte

// The host calls this to make room for what it hands over, and takes no calls meanwhile. So it cannot use Go's heap,
// whose collector reads the clock. Nothing is freed: each task has a fresh instance.
//
//go:wasmexport cabi_realloc
func realloc(old, oldSize, align, size uint32) uint32 {
	// No type is aligned to more than 8, and no room may be empty.
	size = size&^7 + 8
	if uint32(len(spare)) < size {
		pages := (size + pageSize - 1) / pageSize
		spare = unsafe.Slice((*byte)(sbrk(uintptr(pages*pageSize))), pages*pageSize)
	}
	room := spare[:size]
	spare = spare[size:]
	copy(room, at(old, oldSize))
	return address(room)
}

func at(address, length uint32) []byte {
	return unsafe.Slice((*byte)(unsafe.Add(nil, address)), length)
}

func address(bytes []byte) uint32 {
	return uint32(uintptr(unsafe.Pointer(unsafe.SliceData(bytes))))
}
