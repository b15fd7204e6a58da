// Fault rules, and the sweep.
#include "ipc/rules.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "ipc/connection.h"
#include "ipc/trace.h"
#include "tests/tools/error_paths.h"

namespace roced::test {
namespace {

using Catch::Contains;

TEST_CASE_METHOD(Workspace, "rules: every call fails by its own convention") {
  REQUIRE(compile("cc", "every_call", "-libverbs -lrdmacm"));
  const std::string made =
      "\n" + succeed("roce run --private --fault call=any,nth=1,every=2,errno=EREMOTEIO -- ./every_call");
  // Debian 12's headers lack these, or it checks them by other means.
  const std::string others =
      "ibv_query_port_speed ibv_query_gid_type ibv_wr_complete ibv_resolve_eth_l2_from_gid roced_alloc_mr "
      "roced_post_fast_register roced_post_read_invalidate rdma_resolve_addrinfo rdma_query_addrinfo "
      "rdma_write_cm_event ";
  for (const ipc::CallInfo& call : ipc::kCalls) {
    const std::string name(call.name);
    if (others.find(name + " ") == std::string::npos) CHECK_THAT(made, Contains("\n" + name + "\n"));
  }
}

TEST_CASE_METHOD(ErrorPaths, "rules: choose which calls fail") {
  // The program has registered once on each device before these.
  const auto failures = [&](const std::string& choice) {
    return output_of("--fault call=ibv_reg_mr,errno=ENOMEM," + choice, "registrations fixed");
  };
  CHECK_THAT(failures("nth=4"), Catch::StartsWith(".x" + std::string(38, '.')));
  CHECK_THAT(log(), Contains("roce: rule 1 (call=ibv_reg_mr,errno=ENOMEM,nth=4) fired once"));
  CHECK_THAT(failures("every=5,times=3"), Catch::StartsWith("..x....x....x......."));
  CHECK_THAT(failures("nth=3,every=1,device=roced1,process=error_paths,nth-process=1"), Catch::StartsWith("...x.x.x"));
  CHECK(failures("nth=43") == std::string(40, '.') + "\n");
  CHECK_THAT(log(), Contains("never fired, though it matched 42 times"));
  CHECK(failures("process=other") == std::string(40, '.') + "\n");
  CHECK_THAT(log(), Contains("never fired, since nothing matched it"));

  const std::string seed = std::to_string(Random().bits());
  const std::string random = failures("nth=3,every=1,probability=50%,seed=" + seed);
  CHECK_THAT(random, Contains("x") && Contains("."));
  CHECK(failures("nth=3,every=1,probability=50% --seed " + seed) == random);
  CHECK(failures("nth=3,every=1,probability=50%") != random);
  CHECK_THAT(log(), Contains("--seed"));
}

TEST_CASE_METHOD(ErrorPaths, "rules: each process counts its own calls") {
  CHECK(succeed("roce run --private --fault call=ibv_reg_mr,nth=3,errno=ENOMEM --fault "
                "call=ibv_reg_mr,nth=4,nth-process=2,errno=1 "
                "-- sh -c 'for _ in 1 2 3; do ./error_paths registrations fixed; done' 2>/dev/null | cut -c 1-3") ==
        "x..\nxx.\nx..\n");
}

TEST_CASE_METHOD(ErrorPaths, "rules: a request fails, moves no byte, and takes its QP with it") {
  const std::string way = GENERATE("", "wr", "mapped");
  const auto third = [&](const std::string& status, const std::string& flags = "") {
    return output_of(flags + " --fault request=write,nth=3,status=" + status, "writes fixed " + way);
  };
  CHECK(third("rem_access_err") == "0 0 10 5 landed 2 | ERR ERR\npeer: local access violation work queue error\n");
  CHECK(third("IBV_WC_RETRY_EXC_ERR") == "0 0 12 5 landed 2 | ERR RTS\n");
  CHECK_THAT(log(), Contains("(injected)"));
  if (!way.empty()) return;
  CHECK(third("general_err", "--check --check-skip source_changed") == "0 0 21 5 landed 2 | ERR RTS\n");
  CHECK(third("loc_prot_err,nth-qp=2") == "0 0 0 0 landed 4 | RTS RTS\n");
  CHECK(output_of("--fault request=send,nth=1,status=loc_prot_err", "sends fixed ud") == "4 5 | SQE RTS\n");
  CHECK(output_of("--fault request=recv,nth=2,status=loc_len_err", "sends faulty") == "0 9 0 1 | ERR ERR\n");
  CHECK_THAT(output_of("--fault request=recv,nth=2,status=loc_prot_err", "sends faulty srq"),
             Catch::StartsWith("0 11 0 4 | ERR ERR\n") && !Contains("SRQ"));
}

TEST_CASE_METHOD(ErrorPaths, "rules: a held WRITE corrupts a reused buffer, unless the program revokes its window") {
  CHECK(output_of("--fault request=write,hold", "late_write faulty") == "1\nstatus 0: the late answer\n");
  CHECK(output_of("--fault request=write,hold", "late_write fixed") == "1\nstatus 10: the next request\n");
}

TEST_CASE_METHOD(ErrorPaths, "rules: a hold ends with its time, or with its QP") {
  CHECK(output_of("--fault request=write,every=2,hold=30ms", "writes fixed") == "0 0 0 0 landed 4 | RTS RTS\n");
  CHECK(output_of("--fault request=any,nth=1,hold=30ms", "sends fixed ud") == "0 0 | RTS RTS\n");
  CHECK(output_of("--fault request=write,hold", "held_until_error fixed") == "5 | ERR RTS\n");
}

TEST_CASE_METHOD(ErrorPaths, "rules: they are added, listed and cleared while a program runs") {
  const std::string text = output_of("", "add_while_running fixed");
  CHECK_THAT(text,
             Catch::Matches(
                 R"(1\n2\nID +MATCHED +FIRED +HELD +RULE\n +1 +3 +1 +1 +request=write,qp=\d+,nth=2,hold\n3\n[^]*)"));
  CHECK_THAT(text, Catch::EndsWith("| RTS ERR\npeer: local work queue catastrophic error\n"));
}

TEST_CASE_METHOD(ErrorPaths, "rules: an event comes with what it announces") {
  const auto first = [&](const std::string& event, const std::string& way = "") {
    return output_of("--fault request=write,nth=1,event=" + event, "writes fixed " + way);
  };
  const std::string flushed = "5 5 5 5 landed 0 | ERR RTS\n", fatal = "us: local work queue catastrophic error\n";
  CHECK(first("qp_fatal") == flushed + fatal);
  CHECK(first("cq_err") == flushed + "us: CQ error\n" + fatal);
  CHECK(first("device_fatal") == flushed + "us: local catastrophic error\n");
  CHECK(first("srq_limit_reached", "srq") == "0 0 0 0 landed 4 | RTS RTS\nus: SRQ limit reached\n");
  CHECK(output_of("--fault request=write,nth=1,event=port_err --fault request=write,nth=2,event=port_active",
                  "writes fixed") == "0 0 0 0 landed 4 | RTS RTS\nus: port error\nus: port active\n");
}

TEST_CASE_METHOD(ErrorPaths, "rules: one frame is dropped, duplicated, corrupted or delayed") {
  // What tshark finds that roced0 received, by PSN. With plain recovery, only the timeout sends anything again.
  const auto acks = [&](const std::string& rule) {
    output_of("--loss-recovery plain --capture out.pcapng --fault " + rule, "frames fixed");
    return shell("tshark -r " + path("out.pcapng") +
                 " -T fields -e infiniband.bth.opcode -e infiniband.bth.psn 2>/dev/null | "
                 "sed 's/^10\\t/w/; s/^17\\t/a/' | tr -d '\\n'")
        .text;
  };
  CHECK(acks("frame=ack,nth=3,drop") == "w0a0w1a1w2w2a2w3a3w4a4");
  CHECK(acks("frame=write,nth=2,corrupt,nth-qp=1") == "w0a0w1w1a1w2a2w3a3w4a4");
  CHECK_THAT(acks("frame=write,nth=1,duplicate,process=error_paths"), Catch::StartsWith("w0w0a0"));
  CHECK(acks("frame=ack,nth=1,delay=1.5s") == "w0w0a0w1a1w2a2w3a3w4a4");
  output_of("--fault frame=write,drop,nth-qp=2", "frames fixed");
  CHECK_THAT(log(), Contains("nothing matched it"));
}

TEST_CASE_METHOD(ErrorPaths, "rules: in a cluster they name hosts, and reach CM messages") {
  if (!has_user_namespaces()) return;
  const std::string text =
      in_cluster("-n 2 --fault frame=cm_req,host=node0,nth=1,duplicate --fault frame=cm_rtu,host=node1,drop", R"(
    roce fault add call=ibv_reg_mr,host=node1,errno=ENOMEM
    ./error_paths writes fixed
    ! ssh node1 ./error_paths writes fixed
    ssh node1 roce fault clear 3
    ssh node1 rping -s -C 1 &
    await sh -c 'ssh node1 roce cm | grep -qi listen'
    rping -c -C 1 -a node1
    wait $!)");
  CHECK_THAT(text, Contains("landed 4") && Contains("failed: mr != NULL") && Contains("duplicate) fired once") &&
                       Contains("drop) never fired, since nothing"));
}

TEST_CASE_METHOD(Workspace, "rules: a mistake is refused with its cause") {
  for (const auto& [rule, cause] : std::map<std::string, std::string>{
           {"call=ibv_regmr,errno=ENOMEM", "did you mean ibv_reg_mr?"},
           {"call=ibv_reg_mr", "a call needs errno="},
           {"call=ibv_reg_mr,errno=ENOMEN", "did you mean enomem?"},
           {"call=ibv_reg_mr,errno=0", "counts from 1"},
           {"call=ibv_reg_mr,nth=0,errno=1", "nth: it counts from 1"},
           {"call=ibv_reg_mr,nth=1,nth=2,errno=1", "nth is given twice"},
           {"call=ibv_reg_mr,request=write,count", "only one of call, request and frame"},
           {"request=write,drop", "a request needs status="},
           {"request=write,status=success", "no status that a request can fail with"},
           {"request=write,hold=600", "a time such as"},
           {"request=recv,hold", "a receive cannot be held"},
           {"request=write,qp=1,hold", "nth-qp=1"},
           {"frame=ack,drop=1", "drop takes no value"},
           {"frame=ack,drop,corrupt", "only one effect"},
           {"frame=cm,process=rping,drop", "CM messages belong to no process"},
           {"frame=ack,probability=2,drop", "from 0 to 1"},
           {"frame=ack,host=node1,drop", "only for a cluster"},
           {"frame=ack,device=mlx5_0,drop", "roced0"},
           {"event=qp_fatal,nth=2", "nth= needs"},
           {"nth=3,errno=EIO", "say what it matches"},
           {"frame=ack,nht=3,drop", "is no part of a rule"}}) {
    const Output output = run("roce run --private --fault " + rule + " -- echo ran");
    INFO(rule);
    CHECK(output.status == 2);
    CHECK_THAT(output.text, Contains(rule) && Contains(cause) && !Contains("ran\n"));
  }
  CHECK_THAT(succeed("roce run --private --fault ' Request = WRITE , nth_qp=2, Status=IBV_WC_REM_OP_ERR, ' -- true"),
             Contains("rule 1"));
}

TEST_CASE("rules: only the operator may change or see them") {
  const Daemon own;
  if (geteuid() != 0) return skip("this needs a second user");
  CHECK(Child([&] {
          become_ordinary_user();
          const auto is_refused = [&](const auto& request) {
            try {
              ipc::Connection(own.socket()).call(request);
              return false;
            } catch (const ipc::Error& error) {
              return error.code() == EPERM;
            }
          };
          return is_refused(ipc::AddRule{{}, {.id = 1, .subject = ipc::Rule::Subject::kFrame}}) &&
                 is_refused(ipc::ListRules{}) && is_refused(ipc::RemoveRules{{}, 1}) &&
                 is_refused(ipc::ReleaseHolds{{}, 1}) && is_refused(ipc::CountCalls{{}, 1, 1}) &&
                 is_refused(ipc::StartTrace{{}, 0});
        }).succeeded());
  CHECK(nlohmann::json::parse(own.roce("fault list --json").text).empty());
}

TEST_CASE_METHOD(ErrorPaths, "the sweep finds a planted crash, hang and leak, and passes their twin") {
  const std::string sweep = "roce sweep --calls ibv_reg_mr,ibv_create_cq --timeout 3s -- ./error_paths planted ";
  const Output found = run(sweep + "faulty");
  CHECK(found.status == 1);
  const auto line = [](const char* verdict, const char* call, int nth) {
    return Contains(
        fmt::format("{:<7}  --fault call={},nth={},errno=ENOMEM,nth-process=1  in error_paths", verdict, call, nth));
  };
  CHECK_THAT(found.text, line("crashed", "ibv_reg_mr", 5) && line("leaked", "ibv_reg_mr", 4) &&
                             line("hung", "ibv_create_cq", 3) && Contains("(PDs: 1)") &&
                             Contains("(Segmentation fault)") && !Contains("ibv_reg_mr,nth=3"));
  CHECK_THAT(succeed("roce sweep --ignore-leaks --calls ibv_reg_mr -- ./error_paths planted fixed"),
             Contains("5 runs: 2 failed cleanly, 3 passed"));
  CHECK_THAT(run("roce sweep -- false").text, Contains("must pass when no call fails"));
  CHECK(succeed("ls -R tmp") == "tmp:\n");
}

}  // namespace
}  // namespace roced::test
