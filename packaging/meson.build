# What is installed beside the programs: man pages, completion, the systemd unit and its configuration.
man_pages = []
foreach page, program : {'roced.8': roced, 'roce.1': roce, 'roce-perf.1': roce_perf,
  'roce-selftest.1': roce_selftest}
  man_pages += custom_target(page, input: page + '.in', output: page, capture: true,
    command: [find_program('make-man-page'), '@INPUT@', program, meson.project_version()],
    install: true, install_dir: get_option('mandir') / 'man' + page.split('.')[1],
  )
  install_data('completion.bash', rename: page.split('.')[0],
    install_dir: get_option('datadir') / 'bash-completion/completions',
  )
endforeach

service_config = get_option('prefix') / get_option('sysconfdir') / 'roced/roced.toml'
meson.add_install_script('install-config', files('roced.toml'), service_config)
configure_file(input: 'roced.service.in', output: 'roced.service',
  configuration: {'bindir': get_option('prefix') / get_option('bindir'), 'config': service_config},
  install_dir: 'lib/systemd/system',
)
install_data('roced.sysusers', rename: 'roced.conf', install_dir: 'lib/sysusers.d')

documents = get_option('datadir') / 'doc/roced'
install_data('../README.md', '../CHANGELOG.md', 'roced.toml', install_dir: documents)
install_data('../LICENSE', rename: 'copyright', install_dir: documents)
install_subdir('monitoring', install_dir: get_option('datadir') / 'roced')
install_subdir('../docs', install_dir: documents)
