use std::net::SocketAddr;
use std::path::Path;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::oneshot;

use crate::{Config, Listen, ListenAddress, Port, ServeError, Server};

fn bind(data_dir: &Path) -> Server {
    let any = ListenAddress::At("127.0.0.1:0".to_owned());
    let mut config = Config::default();
    config.data_dir = data_dir.to_owned();
    config.listen = Listen { stomp: ListenAddress::Off, amqp: any.clone(), http: any, ..Listen::default() };
    Server::bind(config).unwrap()
}

async fn is_ready(address: SocketAddr) -> bool {
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream.write_all(b"GET /readyz HTTP/1.0\r\n\r\n").await.unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).await.unwrap();
    response.starts_with("HTTP/1.0 200")
}

#[tokio::test]
async fn a_server_holds_its_ports_and_its_folder_until_it_has_stopped() {
    let folder = tempfile::tempdir().unwrap();
    let server = bind(folder.path());
    assert_eq!(server.address(Port::Stomp), None);
    let [amqp, http] = [Port::Amqp, Port::Http].map(|port| server.address(port).unwrap());
    let (stop, stopped) = oneshot::channel();
    let running = tokio::spawn(server.run(async { stopped.await.unwrap() }));
    while !is_ready(http).await {
        assert!(!running.is_finished());
    }
    let _silent_client = TcpStream::connect(amqp).await.unwrap();
    assert!(matches!(bind(folder.path()).run(async {}).await, Err(ServeError::Locked(_))));

    stop.send(()).unwrap();
    running.await.unwrap().unwrap();
    assert!(TcpStream::connect(amqp).await.is_err());
    bind(folder.path()).run(async {}).await.unwrap();
}
