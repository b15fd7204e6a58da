project('roced', 'c', 'cpp',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>=1.0.0',
  default_options: [
    'cpp_std=c++20', 'c_std=c11', 'buildtype=release', 'b_lto=true', 'warning_level=2',
    # Compiling each target as one unit takes a third of the time from scratch, and longer after a small change.
    'unity=on', 'unity_size=32',
  ],
)

cpp = meson.get_compiler('cpp')
add_project_arguments('-DROCED_VERSION="@0@"'.format(meson.project_version()), language: 'cpp')
if get_option('assertions').disable_auto_if(not get_option('tests')).allowed()
  add_project_arguments('-DROCED_ASSERTIONS', language: 'cpp')
endif
# GCC takes whatever lies behind a long chain of checks for cold, and makes it small and slow. That is our data path.
if cpp.get_id() == 'gcc'
  add_project_link_arguments('--param=hot-bb-frequency-fraction=100000000', language: 'cpp')
  # It pairs unrelated counters in vector registers, which takes twice the instructions.
  add_project_arguments('-fno-tree-slp-vectorize', language: 'cpp')
  # It also clears and copies small things with `rep`, which takes tens of cycles to start.
  if host_machine.cpu_family() == 'x86_64'
    add_project_link_arguments('-mmemset-strategy=vector_loop:256:noalign,libcall:-1:noalign',
      '-mmemcpy-strategy=libcall:-1:noalign', language: 'cpp')
  endif
endif
# For code off the data path, which is most of the time that a build takes: command lines, JSON, logs.
control_path_options = {'cpp_args': ['-fno-lto'], 'override_options': get_option('optimization') == '0' ? [] : ['optimization=1']}
root = include_directories('.')
# Our libibverbs must not shadow the system's for every program, so it is installed in a folder of its own.
private_libdir = get_option('libdir') / 'roced'

threads = dependency('threads')
system_verbs = dependency('libibverbs')
verbs_headers = system_verbs.partial_dependency(compile_args: true, includes: true)
boost = dependency('boost')
fmt = dependency('fmt')
spdlog = dependency('spdlog')
json = dependency('nlohmann_json')
cli11 = dependency('CLI11')

subdir('ipc')
subdir('daemon')
subdir('lib')
subdir('tools')
subdir('bench')
subdir('examples')
subdir('packaging')
if get_option('tests')
  subdir('tests')
endif
