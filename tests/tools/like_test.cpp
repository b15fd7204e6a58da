// `--like`, and the shape of sysfs.
#include <fmt/format.h>

#include <map>

#include "tests/tools/error_paths.h"

namespace roced::test {
namespace {

using Catch::Contains;

// A small NIC, in the form that ibv_devinfo gives, behind an InfiniBand device that is to be passed over.
const std::string kListing = R"(hca_id:	ibp3s0
	max_qp_wr:			100
			link_layer:		InfiniBand

hca_id:	irdma7
	transport:			InfiniBand (0)
	vendor_id:			0x8086
	max_mr_size:			0xffffffffffffffff
	max_qp:				500
	max_qp_wr:			8192
	device_cap_flags:		0x00009080
	max_sge:			13
	max_sge_rd:			1
	max_cq:				600
	max_cqe:			1048575
	max_mr:				4194302
	max_pd:				700
	max_qp_rd_atom:			32
	max_qp_init_rd_atom:		255
	atomic_cap:			ATOMIC_NONE (0)
	max_mw:				0
	max_ah:				800
	max_srq:			0
	max_srq_wr:			0
	max_srq_sge:			0
		port:	1
			active_mtu:		1024 (3)
			link_layer:		Ethernet
			max_msg_sz:		0x7fffffff
)";

const std::string kFields = " -- ibv_devinfo -v | tr -s '\\t ' ' ' | grep -v -e guid -e GID";

TEST_CASE_METHOD(ErrorPaths, "like: what a ConnectX would refuse is refused") {
  CHECK(output_of("", "limits fixed") ==
        "wr yes yes, sge yes yes, inline yes yes, reads yes, window yes, cqe 16, posted 12, atomic 0\n");
  CHECK(output_of("--like connectx", "limits fixed") ==
        "wr yes no, sge yes no, inline yes no, reads no, window yes, cqe 15, posted 6, atomic 0\n");
  CHECK(output_of("--max-sge 31 --like connectx --queue-rules own", "limits fixed") ==
        "wr yes yes, sge yes yes, inline yes yes, reads no, window yes, cqe 16, posted 12, atomic 0\n");
  CHECK(output_of("--like connectx --max-msg-sz 2", "writes fixed") == "0 0 1 5 landed 2 | ERR RTS\n");
  CHECK_THAT(succeed("roce run --private --like connectx" + kFields),
             Contains("hca_id: mlx5_1") && Contains("max_sge: 30") && Contains("vendor_id: 0x25243") &&
                 !Contains("SRQ_RESIZE"));
}

TEST_CASE_METHOD(Workspace, "like: each GID table has the IPv4 address where that driver has it") {
  const auto gids = [&](const std::string& like) {
    return succeed("roce run --private --like " + like +
                   " -- sh -c 'cd /sys/class/infiniband/*1/ports/1/gids; cut -c 1-4,26-29 0 1 2 3' | xargs");
  };
  CHECK(gids("connectx") == "fe800047 fe800047 0000ffff 0000ffff\n");
  CHECK(gids("rxe") == "fe800047 0000ffff fd470000 00000000\n");
  CHECK_THAT(
      succeed("roce run --private --like rxe --active-mtu 1024 --device-names left,right" + kFields),
      Contains("hca_id: right") && Contains("active_mtu: 1024") && Contains("max_cqe: 32767") && !Contains("XRC"));
}

TEST_CASE_METHOD(ErrorPaths, "like: a listing gives the same device however it was pasted") {
  std::ofstream(path("clean")) << kListing;
  const std::string clean = succeed("roce run --private --like clean" + kFields);
  CHECK_THAT(clean, Contains("hca_id: irdma7") && Contains("hca_id: irdma8") && Contains("max_qp: 500") &&
                        Contains("max_sge_rd: 1\n") && Contains("max_qp_init_rd_atom: 128") &&
                        Contains("ATOMIC_NONE") && Contains("active_mtu: 1024") && Contains("vendor_id: 0x25243") &&
                        !Contains("MEM_WINDOW") && !Contains("ODP_SUPPORT"));
  CHECK(output_of("--like clean", "limits fixed") ==
        "wr yes no, sge no no, inline yes yes, reads yes, window no, cqe 16, posted 8, atomic 2\n");
  for (const char* paste :
       {R"(printf '\xef\xbb\xbf'; sed 's/$/\r/' clean)", "iconv -t UTF-16 clean", R"(sed 's/\t/\xc2\xa0 /g' clean)",
        R"(echo "it's root@host:~# ibv_devinfo -v"; echo '```'; sed 's/^/> /' clean; printf '```')",
        R"(sed 's/^/2026-01-01T10:11:12Z /' clean)"}) {
    INFO(paste);
    CHECK(succeed(fmt::format("({}) >pasted; roce run --private --like pasted{}", paste, kFields)) == clean);
  }
  // Stock ibv_devinfo's own output gives back the device that it is of.
  CHECK(succeed("roce run --private --like connectx -- ibv_devinfo -v >own; roce run --private --like own" + kFields) ==
        succeed("roce run --private --like connectx" + kFields));
}

TEST_CASE_METHOD(Workspace, "like: a mistake is refused with its cause") {
  std::ofstream(path("clean")) << kListing;
  for (const auto& [script, cause] : std::map<std::string, std::string>{
           {"roced --like mellanox", "is not connectx, rxe or a file"},
           {"echo hello >bad; roced --like bad", "bad has no hca_id"},
           {"grep -v max_ clean >bad; roced --like bad",
            "irdma7 has no max_qp_wr; give the whole output of `ibv_devinfo -v`"},
           {"sed s/8192/8,192/ clean >bad; roced --like bad", "max_qp_wr: '8,192' is not a number"},
           {"sed s,irdma7,../x, clean >bad; roced --like bad", "is no name for a device"},
           {"roced --device-names a,a", "given twice"},
           {"roced --max-sge 33", "from 0 to 32"},
           {"roced --mtu 1024", "--active-mtu"}}) {
    const Output output = run(script);
    CHECK(output.status == 2);
    CHECK_THAT(output.text, Contains(cause));
  }
}

TEST_CASE_METHOD(Workspace, "sysfs: each device has a PCI address of its own, by every way to it") {
  write_script("look", R"sh(
    for name in mlx5_0 mlx5_1; do
      device=/sys/class/infiniband/$name
      pci=$(python3 -c "import ctypes; f = ctypes.CDLL(None).realpath; f.restype = ctypes.c_char_p; print(f(b'$device/../..', None).decode())")
      address=${pci##*/}
      test "$pci" -ef $device/device -a "$pci" -ef "/sys/bus/pci/devices/$address"
      test -c /dev/infiniband/$name -a -d $device/ports/1/net/lo
      echo "$address $(cat "$pci/numa_node")"
    done
    lstopo-no-graphics --only osdev | grep -o 'OpenFabrics.*')sh");
  for (const char* flag : {"", "--hide-real-devices"}) {
    CHECK_THAT(
        succeed(fmt::format("roce run --private --like connectx {} -- ./look", flag)),
        Catch::StartsWith("f0ce:01:00.0 -1\nf0ce:02:00.0 -1\n") && Contains("\"mlx5_0\"") && Contains("\"mlx5_1\""));
  }
}

}  // namespace
}  // namespace roced::test
