// C allocations from many threads, and a nil dereference, which Go catches with its own SIGSEGV handler.
// Without cgo, a Go program would load no library at all.
package main

// #include <stdio.h>
// #include <stdlib.h>
// #include <string.h>
// static void print_number(long number) { printf("%ld\n", number); fflush(stdout); }
import "C"

import "unsafe"

func dereference(pointer *int) (value int) {
	defer func() {
		if recover() != nil {
			value = -1
		}
	}()
	return *pointer
}

func main() {
	const workers = 8
	blocks := make(chan unsafe.Pointer, 64)
	for worker := 0; worker < workers; worker++ {
		go func() {
			for size := C.size_t(1); size <= 2000; size++ {
				blocks <- C.memset(C.calloc(1, size+1), 'x', size)
			}
		}()
	}
	total := 0
	for i := 0; i < workers*2000; i++ {
		block := <-blocks
		total += int(C.strlen((*C.char)(block)))
		C.free(block)
	}
	C.print_number(C.long(total))
	C.print_number(C.long(dereference(nil)))
}
