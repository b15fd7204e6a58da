// Two goroutines connect through librdmacm, and one sends back whatever the other sends.
package main

// #cgo LDFLAGS: -lrdmacm -libverbs
// #include <rdma/rdma_verbs.h>
// #include <stdlib.h>
import "C"

import (
	"bytes"
	"fmt"
	"log"
	"runtime"
	"unsafe"
)

const size, rounds = 65536, 200

func must(ok bool, what string) {
	if !ok {
		log.Fatalf("%s failed", what)
	}
}

func endpoint(flags C.int) *C.struct_rdma_cm_id {
	hints := C.struct_rdma_addrinfo{ai_flags: flags, ai_port_space: C.RDMA_PS_TCP}
	var address *C.struct_rdma_addrinfo
	must(C.rdma_getaddrinfo(C.CString("127.47.91.1"), C.CString("7471"), &hints, &address) == 0, "rdma_getaddrinfo")
	wanted := C.struct_ibv_qp_init_attr{sq_sig_all: 1}
	wanted.cap = C.struct_ibv_qp_cap{max_send_wr: 1, max_recv_wr: 1, max_send_sge: 1, max_recv_sge: 1}
	var id *C.struct_rdma_cm_id
	must(C.rdma_create_ep(&id, address, nil, &wanted) == 0, "rdma_create_ep")
	return id
}

// The device keeps a buffer's address, so it must not be memory that Go manages.
type buffer struct {
	id     *C.struct_rdma_cm_id
	region *C.struct_ibv_mr
}

func newBuffer(id *C.struct_rdma_cm_id) buffer {
	region := C.rdma_reg_msgs(id, C.malloc(size), size)
	must(region != nil, "rdma_reg_msgs")
	return buffer{id, region}
}

func (b buffer) bytes() []byte { return unsafe.Slice((*byte)(b.region.addr), size) }

func (b buffer) expect() {
	must(C.rdma_post_recv(b.id, nil, b.region.addr, size, b.region) == 0, "rdma_post_recv")
}

func (b buffer) await() {
	var done C.struct_ibv_wc
	must(C.rdma_get_recv_comp(b.id, &done) == 1 && done.status == C.IBV_WC_SUCCESS, "a receive")
}

func (b buffer) send() {
	var done C.struct_ibv_wc
	must(C.rdma_post_send(b.id, nil, b.region.addr, size, b.region, 0) == 0, "rdma_post_send")
	must(C.rdma_get_send_comp(b.id, &done) == 1 && done.status == C.IBV_WC_SUCCESS, "a send")
}

func serve(listener *C.struct_rdma_cm_id) {
	var id *C.struct_rdma_cm_id
	must(C.rdma_get_request(listener, &id) == 0, "rdma_get_request")
	in, out := newBuffer(id), newBuffer(id)
	in.expect()
	must(C.rdma_accept(id, nil) == 0, "rdma_accept")
	for {
		in.await()
		copy(out.bytes(), in.bytes())
		in.expect()
		out.send()
	}
}

func main() {
	listener := endpoint(C.RAI_PASSIVE)
	must(C.rdma_listen(listener, 1) == 0, "rdma_listen")
	go serve(listener)

	id := endpoint(0)
	in, out := newBuffer(id), newBuffer(id)
	must(C.rdma_connect(id, nil) == 0, "rdma_connect")
	for round := 0; round < rounds; round++ {
		copy(out.bytes(), bytes.Repeat([]byte{byte(round)}, size))
		in.expect()
		out.send()
		in.await()
		must(bytes.Equal(in.bytes(), out.bytes()), "the comparison")
		runtime.GC() // which signals every thread
	}
	fmt.Println(rounds, "messages came back unchanged")
}
